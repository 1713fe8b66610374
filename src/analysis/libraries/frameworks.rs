//! Which framework a program is written in, and what follows from that.

use rustc_hash::FxHashSet;

use super::names::{KernelName, Meaning};
use super::switch::Switches;
use super::table::{AsFramework, Library, Quirk, Tip};
use super::tags::{Sign, Situation};
use super::{frames, known};
use crate::plumbing::ratio::Ratio;
use crate::trace::{Framework, Recorder, Trace, Work};

pub fn guess(trace: &Trace) -> Option<Framework> {
    let is_used = |framework: &&AsFramework| {
        trace.texts.iter().any(|name| {
            framework.markers.iter().any(|marker| name.contains(marker))
                || frames::inside_package(name)
                    .is_some_and(|path| path.starts_with(framework.package))
        })
    };
    let mut frameworks = known::all().filter_map(|library| library.framework.as_ref());
    frameworks.find(is_used).map(|framework| framework.id)
}

impl Trace {
    /// What an earlier release stored was its own guess. It stands where names are hidden.
    pub fn guess_framework_anew(&mut self) {
        if self.origin.recorder == Recorder::Cuwhy {
            self.origin.framework = guess(self).or(self.origin.framework);
        }
    }

    /// A framework, whichever it is, turns the program's operators into calls of CUDA.
    pub fn has_framework(&self) -> bool {
        self.origin.framework.is_some()
    }

    pub fn has_quirk(&self, quirk: Quirk) -> bool {
        let framework = self.framework_table().and_then(|library| library.framework.as_ref());
        framework.is_some_and(|framework| framework.quirks.contains(&quirk))
    }

    /// The advice of the program's framework.
    pub fn tip(&self, situation: Situation) -> Option<&'static str> {
        self.tip_inside(situation, |_| false).map(|tip| tip.fix)
    }

    /// How `cuwhy try` follows that advice.
    pub fn switches(&self, situation: Situation) -> Switches {
        self.tip_inside(situation, |_| false).map_or(&[], |tip| tip.switches)
    }

    /// The advice of the library in which the time went, or else of the program's framework.
    pub fn tip_inside(
        &self,
        situation: Situation,
        is_inside: impl Fn(Sign) -> bool,
    ) -> Option<&'static Tip> {
        let of_frames =
            known::rows(|library| library.tips).filter(|tip| tip.inside.is_some_and(&is_inside));
        let table = self.framework_table().or_else(|| self.directives_table());
        let of_framework = table.into_iter().flat_map(|library| library.tips);
        let of_framework = of_framework.filter(|tip| tip.inside.is_none());
        of_frames.chain(of_framework).find(|tip| tip.situation == situation)
    }

    /// The library from whose directives most of the kernels were made.
    fn directives_table(&self) -> Option<&'static Library> {
        let names = FxHashSet::from_iter(self.works.iter().filter_map(Work::kernel_name));
        let made_most = |tag: KernelName| {
            let made = names.iter().filter(|&&name| tag.is_in(&self.texts[name]));
            Ratio::HALF.is_exceeded(made.count(), names.len())
        };
        known::all().find(|library| library.directives.is_some_and(made_most))
    }

    fn framework_table(&self) -> Option<&'static Library> {
        let id = self.origin.framework?;
        known::all().find(|library| library.framework.as_ref().is_some_and(|own| own.id == id))
    }
}
