//! Profiles that cuwhy knows but does not read, and how to get one that it does.

use std::fmt;

use super::chrome::Event;
use crate::plumbing::sqlite::Database;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Foreign {
    /// With the name of its form.
    NsysExport(&'static str),
    NsysStats,
    NsightCompute,
    Nvprof,
    OnnxRuntime,
    Rocprof,
    XPlane,
    Autograd,
    TensorFlowTimeline,
}

impl Foreign {
    pub fn of_head(head: &[u8]) -> Option<Self> {
        let has = |within: usize, mark: &str| {
            memchr::memmem::find(&head[..head.len().min(within)], mark.as_bytes()).is_some()
        };
        let has_any = |within, marks: &[&str]| marks.iter().any(|mark| has(within, mark));
        let starts = |marks: &[&[u8]]| marks.iter().any(|mark| head.starts_with(mark));
        // The name of the first plane, after the tags and the length that protobuf puts before it.
        let is_xplane = starts(&[b"\n"])
            && head.iter().take(20).any(|&byte| byte == 0x12)
            && has_any(40, &["/host:", "/device:", "Task Environment"]);
        // `nsys stats` may print some lines of progress before its table.
        let columns = ["Duration (ns),", "Total Time (ns),", "Total Time(ns),", "Duration(nsec),"];
        let is_stats = has_any(64, &["\"Start (ns)\":", "\"Time (%)\":"])
            || !starts(&[b"{", b"["]) && has_any(1024, &columns);
        Some(match () {
            () if starts(&[b"NVR\0"]) => Self::NsightCompute,
            () if starts(&[b"PAR1"]) => Self::NsysExport("a Parquet"),
            () if starts(&[b"ARROW1"])
                || starts(&[b"\xff\xff\xff\xff"]) && has(16, "\x10\0\0\0") =>
            {
                Self::NsysExport("an Arrow")
            }
            () if starts(&[b"\x89HDF"]) => Self::NsysExport("an HDF5"),
            () if starts(&[b"data: \"[Unknown]\""]) => Self::NsysExport("a text"),
            () if starts(&[b"{"])
                && has_any(64, &["\"data\"", "\"value\""])
                && has(96, "[Unknown]")
                || starts(&[b"{\"Type\":"]) && has(64, "Event\":") =>
            {
                Self::NsysExport("a JSON")
            }
            () if is_stats => Self::NsysStats,
            () if is_xplane => Self::XPlane,
            () if has(64, "\"rocprofiler-sdk-tool\"")
                || starts(&[
                    b"\"Kind\",",
                    b"\"Domain\",",
                    b"\"Guid\",",
                    b"\"Correlation_Id\",",
                ]) && has(512, "\"Start_Timestamp\"") =>
            {
                Self::Rocprof
            }
            () => return None,
        })
    }

    pub fn of_database(database: &Database) -> Option<Self> {
        if database.has("StringTable") && database.has("Version") {
            Some(Self::Nvprof)
        } else {
            database.tables().any(|name| name.starts_with("rocpd_")).then_some(Self::Rocprof)
        }
    }

    /// These share Chrome's trace format with the profiles that are read.
    pub fn of_event(event: &Event) -> Option<Self> {
        match (event.category.0, event.pid.0) {
            (b"Session" | b"Node", _) => Some(Self::OnnxRuntime),
            // PyTorch's `Kernel` of 2021 has a correlation, and no member for each axis.
            (b"Kernel", _) if !event.grid_x.0.is_empty() => Some(Self::OnnxRuntime),
            (b"Op", _) => Some(Self::TensorFlowTimeline),
            (b"", b"CPU functions" | b"CPU Functions" | b"CUDA functions") => Some(Self::Autograd),
            _ => None,
        }
    }
}

impl fmt::Display for Foreign {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        const EXPORT: &str = "export the report as SQLite:\n  nsys export --type sqlite --include-json true REPORT.nsys-rep";
        const RECORD: &str = "record the program again:\n  cuwhy run -- PROGRAM";
        match self {
            Self::NsysExport(form) => write!(
                out,
                "it is {form} file, as nsys exports them, which cuwhy does not read; {EXPORT}"
            ),
            Self::NsysStats => write!(
                out,
                "it is one table of `nsys stats` as CSV or JSON, not a whole trace; {EXPORT}"
            ),
            Self::NsightCompute => {
                write!(out, "it is an Nsight Compute report, which has no timeline; {RECORD}")
            }
            Self::Nvprof => {
                write!(out, "it is an nvprof database, which cuwhy does not read; {RECORD}")
            }
            Self::OnnxRuntime => write!(
                out,
                "it is an ONNX Runtime profile, which lacks the CUDA calls and waits; {RECORD}"
            ),
            Self::TensorFlowTimeline => write!(
                out,
                "it is a timeline of TensorFlow 1, which lacks the CUDA calls and waits; {RECORD}"
            ),
            Self::Rocprof => out.write_str(
                "it is from AMD's rocprofv3, which cuwhy does not read; from ROCm it reads \
                 PyTorch's profiler:\n  profiler.export_chrome_trace(\"trace.json\")",
            ),
            Self::XPlane => write!(
                out,
                "it is an XPlane profile (xplane.pb) of JAX or TensorFlow, which cuwhy does not \
                 read; give it the trace.json.gz in the same folder, or if there is none, {RECORD}"
            ),
            Self::Autograd => out.write_str(
                "it is from PyTorch's old autograd profiler, which has operators but no kernels; \
                 record again with its successor:\n  torch.profiler.profile(activities=\
                 [ProfilerActivity.CPU, ProfilerActivity.CUDA])",
            ),
        }
    }
}

impl std::error::Error for Foreign {}
