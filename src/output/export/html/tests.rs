use super::items::Layout;
use super::story;
use crate::output::export::subject::worst_instance;
use crate::output::export::tests::fixture;
use crate::output::export::{Subject, tracks};
use crate::trace::{Ns, Scope};

#[test]
fn a_summary_keeps_the_findings_in_detail_and_every_nanosecond_of_work() {
    const MAX_ITEMS: usize = 2400;
    let trace = fixture("nsys/readback.bad_three.sqlite.gz");
    let scope = Scope::whole(&trace);
    let subject = Subject::new(&trace, &scope);
    let layout = Layout::new(&subject, tracks::groups(&subject), MAX_ITEMS);
    assert!(layout.record_count > 2 * MAX_ITEMS);
    assert!(layout.items.len() <= MAX_ITEMS);

    let tracks = layout.groups.iter().flat_map(|group| &group.tracks);
    for (track, items) in tracks.zip(&layout.tracks) {
        let items = &layout.items[items.clone()];
        assert!(items.is_sorted_by_key(|item| item.time.start));
        let records: u32 = items.iter().map(|item| item.merged.max(1)).sum();
        assert_eq!(records as usize, track.records.len());
        if let tracks::TrackKind::Stream(_) = track.kind {
            let drawn: Ns = items.iter().map(|item| item.time.duration() - item.hollow).sum();
            assert_eq!(
                drawn,
                track.records.iter().map(|op| op.time(&subject).duration()).sum::<Ns>()
            );
        }
    }
    assert!(!subject.diagnosis.findings.is_empty());
    for finding in &subject.diagnosis.findings {
        assert!(worst_instance(finding).1.and_then(|record| layout.position(record)).is_some());
    }
    let told = story::tell(
        &subject,
        &layout,
        &Default::default(),
        super::Explanations::new(&subject),
        &story::ranked_causes(&subject),
        "",
    );
    assert!(told["notices"].to_string().contains("This trace is summarised"));
}

#[test]
fn no_script_can_end_its_element_or_is_left_out() {
    assert!(
        super::SCRIPTS
            .iter()
            .all(|script| !script.contains("</script") && !script.contains("<!--"))
    );
    let folder =
        std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/src/output/export/page")).unwrap();
    let scripts = folder
        .filter(|file| file.as_ref().unwrap().path().extension().is_some_and(|it| it == "js"));
    assert_eq!(scripts.count(), super::SCRIPTS.len());
}
