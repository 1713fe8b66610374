//! What kernels and frames are called in front of the user.

use super::symbols::short_function_name;
use crate::plumbing::units;
use crate::trace::{CallId, Frame, OpId, StackId, Trace, Work, file_name};

impl Trace {
    /// `stage1`, `4 B DtoH`, `24 MiB pageable HtoD`, `1 KiB memset`, `graph 2`.
    pub fn work_label(&self, work: &Work) -> String {
        let name = match work {
            Work::Kernel(kernel) => short_function_name(&self.texts[kernel.name]),
            _ => self.work_name(work).into_owned(),
        };
        match work.bytes().filter(|&bytes| bytes > 0) {
            Some(bytes) => format!("{} {name}", units::bytes(bytes)),
            None => name,
        }
    }

    pub fn op_label(&self, op: OpId) -> String {
        self.work_label(self.work(op))
    }

    /// The shortest thing that finds the place: `pipeline.cu:71`, else `feed+0x4c`, else
    /// `libfoo.so+0x1a2b`.
    pub fn frame_site(&self, frame: &Frame) -> String {
        let file = frame.file.map(|file| file_name(&self.texts[file]));
        let symbol = frame.function.map(|name| short_function_name(&self.texts[name]));
        let module = frame.module.map(|module| file_name(&self.texts[module]).to_owned());
        match (file.zip(frame.line), symbol.or(module), frame.offset) {
            (Some((file, line)), ..) => format!("{file}:{line}"),
            (None, Some(base), Some(offset)) => format!("{base}+{offset:#x}"),
            (None, Some(base), None) => base,
            (None, None, _) => file.unwrap_or("?").into(),
        }
    }

    /// A line of a backtrace: `feed at pipeline.cu:71`, `feed+0x4c in libfoo.so`.
    pub fn frame_label(&self, frame: &Frame) -> String {
        let site = self.frame_site(frame);
        match (frame.function, frame.module) {
            (Some(function), _) if frame.file.is_some() && frame.line.is_some() => {
                format!("{} at {site}", short_function_name(&self.texts[function]))
            }
            (Some(_), Some(module)) => format!("{site} in {}", file_name(&self.texts[module])),
            _ => site,
        }
    }

    /// The site of the user's own frame.
    pub fn stack_site(&self, stack: StackId) -> Option<String> {
        self.stacks[stack].user_frame().map(|frame| self.frame_site(frame))
    }

    pub fn call_site(&self, call: CallId) -> Option<String> {
        self.stack_site(self.calls[call].stack?)
    }
}
