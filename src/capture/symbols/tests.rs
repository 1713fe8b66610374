//! Each test compiles a small program, lets it print its own stack, and resolves that.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::Command;

use object::Object;

use super::*;
use crate::trace::Builder;

const RUNTIME: &str = r#"#include <execinfo.h>
#include <cstdio>
extern "C" __attribute__((noinline)) void cudaMemset() {
  void *stack[16];
  for (int i = 0, n = backtrace(stack, 16); i < n; i++) printf("%lu\n", (unsigned long)stack[i]);
}
"#;
const USER: &str = r#"extern "C" void cudaMemset();
#include <functional>
volatile int after;
static inline __attribute__((always_inline)) void clear() {
  cudaMemset();
  after = 1;
}
__attribute__((noinline)) void run(const std::function<void()> &work) { work(); after = 2; }
__attribute__((noinline)) void feed(int) { run([] { clear(); }); }
int main() { feed(0); }
"#;

struct Program {
    folder: tempfile::TempDir,
    mapping: Mapping,
    returns: Vec<u64>,
}

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

impl Program {
    fn build(flags: &str, afterwards: &str) -> Self {
        Self::of(USER, flags, afterwards)
    }

    fn of(source: &str, flags: &str, afterwards: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("runtime.cc"), RUNTIME).unwrap();
        fs::write(folder.path().join("user.cc"), source).unwrap();
        let build = format!("c++ -c runtime.cc; c++ -O2 -no-pie {flags} user.cc runtime.o -o app");
        let printed = shell(folder.path(), &format!("{build}\n{afterwards}\n./app"));
        let path = folder.path().join("app");
        let file = path.metadata().unwrap();
        let build_id = debug_file::inspect(&path, |elf| Some(elf.build_id().ok()??.to_vec()));
        // As if the loader had moved it.
        let bias = 1 << 40;
        let mapping = Mapping {
            start: bias,
            end: bias + (1 << 30),
            bias,
            path,
            build_id: build_id.unwrap_or_default(),
            size: file.len(),
            modified_ns: file.mtime() * 1_000_000_000 + file.mtime_nsec(),
        };
        let returns = printed.lines().map(|line| line.parse::<u64>().unwrap() + bias).collect();
        Self { folder, mapping, returns }
    }

    fn user_frames(&self) -> Vec<String> {
        let mut builder = Builder::default();
        let mappings = std::slice::from_ref(&self.mapping);
        let stack =
            Symbolizer::default().stack(mappings, &self.returns, &[], &mut |t| builder.text(t));
        let frames = stack.frames.iter().filter(|frame| frame.is_user);
        frames.map(|frame| builder.trace.frame_label(frame)).collect()
    }
}

const LINES: [&str; 3] = ["clear at user.cc:5", "lambda in feed at user.cc:9", "run at user.cc:8"];

#[test]
fn debug_info_gives_inlined_frames_without_the_standard_librarys() {
    assert_eq!(Program::build("-g", "").user_frames()[..3], LINES);
}

#[test]
fn a_separate_debug_file_is_used_only_if_it_matches() {
    let split =
        "objcopy --only-keep-debug app app.debug; objcopy -S --add-gnu-debuglink=app.debug app";
    for flags in ["-g -Wl,--build-id", "-g -Wl,--build-id=none"] {
        let program = Program::build(flags, split);
        assert_eq!(program.user_frames()[..3], LINES);
        shell(program.folder.path(), &format!("c++ {flags} user.cc runtime.o -o app.debug"));
        assert!(program.user_frames()[0].starts_with("app+0x"));
    }
}

#[test]
fn without_debug_info_a_symbol_and_offset_remain() {
    let frames = Program::build("", "").user_frames();
    assert!(frames[0].starts_with("lambda in feed+0x"), "{frames:?}");
    assert!(frames[1].starts_with("run+0x") && frames[1].ends_with(" in app"), "{frames:?}");
}

#[test]
fn a_binary_that_changed_or_went_is_not_trusted() {
    for flags in ["-g -Wl,--build-id", "-g -Wl,--build-id=none"] {
        let program = Program::build(flags, "");
        let rebuild = format!("c++ {flags} user.cc runtime.o -o app");
        for change in [&rebuild, "echo text >app", "rm app", "mkfifo app"] {
            shell(program.folder.path(), change);
            assert!(program.user_frames().iter().all(|frame| frame.starts_with("app+0x")));
        }
    }
}

#[test]
#[cfg(target_arch = "x86_64")]
fn a_function_that_jumps_to_cuda_is_found_unless_another_could_be_meant() {
    let first_frame = |other: &str, call: &str| {
        let source = format!(
            "extern \"C\" void cudaMemset(); volatile int n;
            __attribute__((noinline)) void last() {{ n = 1; cudaMemset(); }}
            void other() {{ n = 2; {other} }} void (*volatile pointer)() = last;
            int main() {{ {call}(); }}"
        );
        Program::of(&source, "-g", "").user_frames().remove(0)
    };
    assert_eq!(first_frame("cudaMemset();", "last"), "last at user.cc:2");
    assert_eq!(first_frame("", "pointer"), "last at user.cc:2");
    assert_eq!(first_frame("cudaMemset();", "pointer"), "main at user.cc:4");
}

#[test]
fn a_launch_is_found_past_nvccs_host_functions_without_debug_info() {
    let source = r#"extern "C" void cudaMemset(); volatile int n;
        #define APART __attribute__((noipa))
        APART void __device_stub__Z4stepi(int) { cudaMemset(); n = 1; }
        APART void step(int) { cudaMemset(); n = 2; }
        APART void feed() { step(0); n = 3; }
        int main() { feed(); }"#;
    assert!(Program::of(source, "", "").user_frames()[0].starts_with("feed+0x"));
}
