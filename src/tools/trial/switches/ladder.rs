//! Adds one switch after another to the program, and keeps those that gain.
//!
//! The plain program is the lowest rung of a ladder, and each rung has one switch more than the one
//! below it. A switch gets its rung after a first run. Once all have had theirs, the rungs are timed
//! in turns until their gains are beyond doubt, and those that show no clear gain come out again.

use std::ops::RangeInclusive;

use anyhow::Result;

use crate::analysis::libraries::switch::Switch;
use crate::capture::supervisor::Exit;
use crate::plumbing::progress::Progress;
use crate::plumbing::ratio::Ratio;
use crate::plumbing::text::truncate;
use crate::tools::trial::launcher::{Launcher, ProgramRun};
use crate::tools::trial::python::{PythonLog, PythonPlan};
use crate::tools::trial_outcome::{
    Agreement, Comparison, Deviation, RunTimes, SwitchTrials, SwitchVerdict, TriedSwitch,
};
use crate::trace::Ns;

/// A smaller gain is not worth an edit, and runs of one program differ by as much.
const LEAST_GAIN: Ratio = Ratio::percent(2);
/// More runs would not overturn a gain of this size: after one run of each side, and after several,
/// from the fastest without the switch to the slowest with it.
const SURE_AFTER_ONE_RUN: Ratio = Ratio::percent(20);
const SURE_AFTER_SEVERAL: Ratio = Ratio::percent(4);
/// After one run, it must also be this many times the difference between the two plain runs.
const SURE_OVER_JITTER: Ns = 3;
/// Of an exception's message.
const MOST_QUOTED: usize = 200;

pub struct Ladder<'a, 'b> {
    pub launcher: &'a mut Launcher<'b>,
    /// The run is timed from the end of the first of these steps to the end of the second.
    window: [u64; 2],
    /// Between two plain runs.
    noise: Deviation,
    /// Between their steps' times.
    jitter: Ns,
    rungs: Vec<Rung>,
    tried: Vec<TriedSwitch>,
}

struct Rung {
    switches: Vec<Switch>,
    /// Of a step, in each turn. Runs in a row would take a change in the machine's load for a gain.
    times: Vec<Ns>,
    /// Of the run whose values were compared.
    log: PythonLog,
}

/// A run that took all of its steps.
struct Completed {
    step_ns: Ns,
    log: PythonLog,
    is_verified: Option<bool>,
}

#[derive(Clone, Copy, PartialEq)]
enum Aim {
    Compare,
    /// Compare, with random numbers drawn in the plain program's order. Its time is of no use.
    CompareAligned,
    Time,
}

impl<'a, 'b> Ladder<'a, 'b> {
    /// Makes two plain runs. The later half of the recording's steps is timed. The inner error says
    /// why the program does not lend itself to that.
    pub fn new(launcher: &'a mut Launcher<'b>) -> Result<Result<Self, String>> {
        let (_bar, steps) = (Progress::new("Running it unchanged", None), launcher.recorded.steps);
        let (window, noise) = ([steps / 2, steps], Deviation::default());
        let mut ladder =
            Self { launcher, window, noise, jitter: 0, rungs: Vec::new(), tried: Vec::new() };
        let (first, second) = match (ladder.run_plain(Aim::Compare)?, ladder.run_plain(Aim::Time)?)
        {
            (Ok(first), Ok(second)) => (first, second),
            (Err(failure), _) | (_, Err(failure)) => return Ok(Err(failure)),
        };
        ladder.noise = first.log.values.deviation(&second.log.values);
        ladder.jitter = (first.step_ns - second.step_ns).abs();
        ladder.rungs.push(Rung {
            switches: Vec::new(),
            times: vec![second.step_ns],
            log: first.log,
        });
        Ok(Ok(ladder))
    }

    fn top(&self) -> &Rung {
        &self.rungs[self.rungs.len() - 1]
    }

    pub fn kept(&self) -> Vec<Switch> {
        self.top().switches.clone()
    }

    /// A switch is tried only once, however much advice points to it.
    pub fn try_switch(&mut self, switch: Switch) -> Result<SwitchVerdict> {
        if let Some(known) = self.tried.iter().find(|tried| tried.switch == switch) {
            return Ok(known.verdict);
        }
        let tried = self.put_on_top(switch)?;
        self.tried.push(tried.clone());
        Ok(tried.verdict)
    }

    fn put_on_top(&mut self, switch: Switch) -> Result<TriedSwitch> {
        let _bar = Progress::new(&format!("Trying {}", switch.name()), None);
        let mut tried = TriedSwitch::new(switch);
        tried.verdict = self.first_runs(&mut tried)?;
        Ok(tried)
    }

    fn first_runs(&mut self, tried: &mut TriedSwitch) -> Result<SwitchVerdict> {
        let switches = [self.kept(), vec![tried.switch]].concat();
        let mut run = match self.run(&switches, Aim::Compare)? {
            Ok(run) => run,
            Err(failure) => return Ok(tried.broken_by(failure)),
        };
        let effect = run.log.effects.remove(&tried.switch).unwrap_or_default();
        if effect.why_none.is_some() {
            tried.note = effect.why_none;
            return Ok(SwitchVerdict::NoEffect);
        }
        tried.note = effect.remark;

        let mut times = vec![run.step_ns];
        tried.comparison = self.compare(self.top(), &run.log, run.is_verified);
        let are_same = |run: &Completed| {
            self.top().log.values.compare(&run.log.values, &self.noise).agreement == Agreement::Same
        };
        let may_be_reordered = self.rungs[0].log.draws_random
            && switches.iter().any(|it| it.reorders_random_numbers());
        if may_be_reordered && !are_same(&run) {
            run = match self.run(&switches, Aim::CompareAligned)? {
                Ok(aligned) => aligned,
                Err(failure) => return Ok(tried.broken_by(failure)),
            };
            tried.comparison = self.compare(self.top(), &run.log, run.is_verified);
        }
        if tried.comparison.agreement == Agreement::Differs {
            return Ok(SwitchVerdict::Differs);
        }

        tried.before = RunTimes::of(self.top().times.clone());
        let gains = |time: &Ns| {
            tried.before.is_some_and(|it| LEAST_GAIN.is_reached(it.median - time, it.median))
        };
        // One run may have been unlucky.
        if !times.iter().any(gains) {
            match self.run(&switches, Aim::Time)? {
                Ok(again) => times.push(again.step_ns),
                Err(failure) => return Ok(tried.broken_by(failure)),
            }
        }
        let has_gained = times.iter().any(gains);
        tried.measured = RunTimes::of(times.clone());
        if !has_gained {
            return Ok(SwitchVerdict::NoGain);
        }
        self.rungs.push(Rung { switches, times, log: run.log });
        // The turns begin anew, with each rung's latest run as the first.
        self.rungs.iter_mut().for_each(|rung| drop(rung.times.drain(..rung.times.len() - 1)));
        Ok(SwitchVerdict::Kept)
    }

    /// `--verify` settles what the values leave open.
    fn compare(&self, below: &Rung, log: &PythonLog, is_verified: Option<bool>) -> Comparison {
        let found = below.log.values.compare(&log.values, &self.noise);
        let (agreement, note) = match (is_verified, found.agreement) {
            (Some(false), _) => (Agreement::Differs, "the command of --verify fails"),
            (Some(true), Agreement::Unknown) => {
                (Agreement::Close, "the command of --verify passes")
            }
            _ => return found,
        };
        Comparison { agreement, note: Some(note), ..found }
    }

    /// Times the rungs until each gains clearly on the one below it.
    pub fn finish(mut self, runs: &RangeInclusive<u32>) -> Result<SwitchTrials> {
        while let Some(at) = self.time_in_turns(runs)? {
            // What the later switches gain without this one is yet to be seen.
            let later = self.kept().split_off(at);
            self.rungs.truncate(at);
            for switch in later {
                *self.trial_of(switch) = self.put_on_top(switch)?;
            }
        }
        let (plain, top) = (&self.rungs[0], self.top());
        let together = self.compare(plain, &top.log, self.launcher.has_verify().then_some(true));
        Ok(SwitchTrials {
            steps: Some(self.window),
            runs: self.rungs.iter().map(|rung| rung.times.len() as u32).max().unwrap_or(0),
            before: RunTimes::of(plain.times.clone()),
            after: RunTimes::of(top.times.clone()),
            together: (self.rungs.len() > 1).then_some(together),
            edits: top.log.edits.clone(),
            noise: self.noise,
            tried: self.tried,
            ..SwitchTrials::default()
        })
    }

    /// Returns the first rung that must come out, having noted why.
    fn time_in_turns(&mut self, runs: &RangeInclusive<u32>) -> Result<Option<usize>> {
        if self.rungs.len() == 1 {
            return Ok(None);
        }
        let _bar = Progress::new("Timing", None);
        for turn in 1..=*runs.end() {
            for at in (0..self.rungs.len()).rev() {
                let neighbours = &self.rungs[at.saturating_sub(1)..self.rungs.len().min(at + 2)];
                let is_settled = neighbours
                    .windows(2)
                    .all(|pair| is_sure_gain(&pair[0].times, &pair[1].times, self.jitter));
                if self.rungs[at].times.len() >= turn as usize || is_settled && turn > *runs.start()
                {
                    continue;
                }
                let run = match at {
                    0 => Ok(self.run_plain(Aim::Time)?.map_err(anyhow::Error::msg)?),
                    _ => self.run(&self.rungs[at].switches.clone(), Aim::Time)?,
                };
                match run {
                    Ok(run) => self.rungs[at].times.push(run.step_ns),
                    Err(failure) => {
                        let tried = self.tried_at(at);
                        tried.verdict = tried.broken_by(failure);
                        return Ok(Some(at));
                    }
                }
            }
        }
        for at in 1..self.rungs.len() {
            let [before, measured] =
                [at - 1, at].map(|at| RunTimes::of(self.rungs[at].times.clone()));
            let tried = self.tried_at(at);
            (tried.before, tried.measured) = (before, measured);
            let is_gain = |(before, measured): (RunTimes, RunTimes)| {
                measured.is_clearly_below(before)
                    && LEAST_GAIN.is_reached(before.median - measured.median, before.median)
            };
            if !before.zip(measured).is_some_and(is_gain) {
                tried.verdict = SwitchVerdict::NoGain;
                return Ok(Some(at));
            }
        }
        Ok(None)
    }

    /// The trial of the switch that a rung adds.
    fn tried_at(&mut self, rung: usize) -> &mut TriedSwitch {
        self.trial_of(self.rungs[rung].switches[rung - 1])
    }

    fn trial_of(&mut self, switch: Switch) -> &mut TriedSwitch {
        self.tried
            .iter_mut()
            .find(|tried| tried.switch == switch)
            .expect("a rung's switch was tried")
    }

    fn launch(&mut self, switches: &[Switch], aim: Aim) -> Result<ProgramRun> {
        let plan = PythonPlan {
            switches: switches.into(),
            window: Some(self.window),
            notes_values: true,
            aligns_random: aim == Aim::CompareAligned,
            ..PythonPlan::default()
        };
        self.launcher.run_switches(plan, aim != Aim::Time)
    }

    fn run_plain(&mut self, aim: Aim) -> Result<Result<Completed, String>> {
        let run = self.launch(&[], aim)?;
        self.launcher.expect_verified(&run)?;
        Ok(self
            .completed(run)
            .map_err(|failure| format!("with fixed seeds and no switch, {failure}")))
    }

    /// The inner error says how the switches broke the program.
    fn run(&mut self, switches: &[Switch], aim: Aim) -> Result<Result<Completed, String>> {
        let run = self.launch(switches, aim)?;
        Ok(self.completed(run))
    }

    fn completed(&self, run: ProgramRun) -> Result<Completed, String> {
        let ProgramRun { ending, python: log, is_verified, last_error, .. } = run;
        let [first, last] = self.window;
        match (ending, log.time) {
            _ if log.unsupported.is_some() => Err(log.unsupported.unwrap_or_default()),
            (Exit::Exited(0), Some(time)) if log.steps == last => {
                Ok(Completed { step_ns: time / (last - first) as Ns, log, is_verified })
            }
            (Exit::Exited(0), _) => {
                Err(format!("the program takes {} steps in place of {last}", log.steps))
            }
            (Exit::Hung, _) => Err("the program hangs".into()),
            _ => Err(format!(
                "the program {ending}: {}",
                truncate(&log.error.unwrap_or(last_error), MOST_QUOTED)
            )),
        }
    }
}

fn is_sure_gain(without: &[Ns], with: &[Ns], jitter: Ns) -> bool {
    without.iter().min().zip(with.iter().max()).is_some_and(|(&fastest, &slowest)| {
        let gain = fastest - slowest;
        match without.len().min(with.len()) {
            1 => SURE_AFTER_ONE_RUN.is_reached(gain, fastest) && gain >= SURE_OVER_JITTER * jitter,
            _ => SURE_AFTER_SEVERAL.is_reached(gain, fastest),
        }
    })
}

impl TriedSwitch {
    fn new(switch: Switch) -> Self {
        let comparison = Comparison {
            agreement: Agreement::Unknown,
            deviation: Deviation::default(),
            note: None,
        };
        Self {
            switch,
            verdict: SwitchVerdict::NoEffect,
            before: None,
            measured: None,
            comparison,
            note: None,
        }
    }

    fn broken_by(&mut self, failure: String) -> SwitchVerdict {
        *self = Self { note: Some(failure), ..Self::new(self.switch) };
        self.comparison.agreement = Agreement::Differs;
        SwitchVerdict::Breaks
    }
}

#[cfg(test)]
mod tests {
    use super::is_sure_gain;

    #[test]
    fn only_a_gain_far_beyond_the_noise_needs_no_more_runs() {
        assert!(is_sure_gain(&[100], &[60], 5));
        assert!(!is_sure_gain(&[100], &[60], 20), "the plain runs differ too much");
        assert!(!is_sure_gain(&[100], &[90], 0), "one run cannot show a small gain");
        assert!(is_sure_gain(&[100, 103], &[90, 94], 20));
        assert!(!is_sure_gain(&[100, 103], &[80, 99], 0));
    }
}
