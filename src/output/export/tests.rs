use super::redact;
use crate::trace::{Ending, Filter, Scope, Trace};

pub fn fixture(path: &str) -> Trace {
    crate::formats::open(format!("{}/fixtures/{path}", env!("CARGO_MANIFEST_DIR")).as_ref())
        .unwrap()
        .trace
}

#[test]
fn redaction_leaves_none_of_the_users_words() {
    let mut trace = fixture("pairs/cuwhy/train.bad.sqlite.gz");
    let secret = || "/home/secret".to_owned();
    trace.texts.iter_mut().for_each(|text| *text = format!("{text} secret").into());
    trace.threads.iter_mut().for_each(|thread| thread.name = Some(secret()));
    for process in trace.processes.iter_mut() {
        process.name = Some(secret());
        process.environment = Some(vec![("CUDA_CACHE_PATH".into(), secret())]);
    }
    trace.origin.os = Some(secret());
    let recording = trace.recording.as_mut().unwrap();
    recording.command = vec![secret()];
    recording.problems = vec![secret()];
    recording.cupti = Some(secret());
    recording.ending = Ending::Cut { how: secret() };
    let filter = Filter { range: Some("work secret".into()), ..Filter::default() };
    let mut scope = Scope::new(&trace, &filter).unwrap();

    redact(&mut trace, &mut scope);
    assert!(!format!("{trace:?} {scope:?}").contains("secret"));
    assert_eq!(Scope::new(&trace, &scope.filter).unwrap(), scope);
}
