//! Leaves the program's files as a plain run writes them, however the trials end, or else says
//! which are not.

use std::path::PathBuf;

use anyhow::{Result, bail};

use super::launcher::Launcher;
use crate::capture::spool::trial::Plan;
use crate::plumbing::progress::Progress;

const MOST_NAMED: usize = 10;

pub fn after<T>(launcher: &mut Launcher, outcome: Result<T>, tell: fn(&str)) -> Result<T> {
    name(
        "the runs wrote these files, and that was undone",
        launcher.files.put_back.iter().collect(),
        tell,
    );
    let set_up = launcher.set_up();
    name(
        "the first run made these before its first step, and they stay",
        set_up.iter().collect(),
        tell,
    );
    if !launcher.files.is_disturbed {
        name_suspects(launcher, tell);
        return outcome;
    }
    match &outcome {
        Err(error) if !launcher.files.has_tried_fix => bail!(
            "{error:#}. No fix had been applied, but a run was cut short, so the program's files \
             may be incomplete"
        ),
        Err(error) => tell(&format!(
            "{error:#}. The program runs once more with no fix, to put its files right; an \
             interrupt now ends that too"
        )),
        Ok(_) => {}
    }
    let bar = Progress::new("Running it unchanged", None);
    let last = launcher.run_plain(&Plan::default());
    drop(bar);
    name_suspects(launcher, tell);
    match (last, outcome) {
        (Err(error), _) => bail!(
            "{error:#}. The program's files may be wrong or incomplete. Run the program again to \
             put them right"
        ),
        (Ok(_), Err(error)) => bail!("{error:#}. The program's last run was a plain one"),
        (Ok(_), trials) => trials,
    }
}

/// After a plain run, these are the files that it adds to, and those that it does not write.
fn name_suspects(launcher: &Launcher, tell: fn(&str)) {
    let left = launcher.files.suspect.iter().filter(|it| it.exists());
    name("these files may hold values from runs with a fix", left.collect(), tell);
}

fn name(lead: &str, files: Vec<&PathBuf>, tell: fn(&str)) {
    let mut names =
        Vec::from_iter(files.iter().take(MOST_NAMED).map(|it| it.display().to_string()));
    if files.len() > MOST_NAMED {
        names.push(format!("and {} more", files.len() - MOST_NAMED));
    }
    if !names.is_empty() {
        tell(&format!("{lead}: {}", names.join(", ")));
    }
}
