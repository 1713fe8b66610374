//! What faster kernels would gain, as JSON, and what `explain` says of each kind.

use super::explanation::Topic;
use crate::analysis::causes::rule::Explanation;
use crate::analysis::findings::hints::Hint;
use crate::analysis::headroom::HeadroomKind;
use crate::formats::sources;
use crate::trace::{Ns, Trace};

/// `43 to 60%`, `2 to 3 ms`, or `about 17%` where something else ends the gain.
pub fn range([least, most]: [String; 2]) -> String {
    let unit = most.trim_start_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    match least.strip_suffix(unit) {
        _ if least == most => format!("about {most}"),
        Some(number) if number.parse::<f64>().is_ok() => format!("{number} to {most}"),
        _ => format!("{least} to {most}"),
    }
}

pub fn fix(hint: &Hint) -> String {
    let numerics = hint.numerics.map(|change| format!(" That changes the results: {change}"));
    hint.fix.clone() + &numerics.unwrap_or_default()
}

results! {
    /// Kernels that a known change would make faster.
    pub struct Headroom(trace: &Trace, hint: &Hint)
    with frame = hint.site.map(|(frame, _)| frame);
    {
        /// Such as `no-tensor-cores`.
        pub kind: &'static str = hint.waste.kind().name(),
        /// A clause that says what goes wrong.
        pub summary: String = hint.summary.clone(),
        /// What those kernels take in a step, or in the steady state where there are no steps.
        pub time_ns: Ns = hint.time_ns,
        /// The least that the fix should gain, in the unit that the text prints.
        pub low_gain_ns: Ns = hint.low.shown_ns,
        /// The most.
        pub high_gain_ns: Ns = hint.high.shown_ns,
        example: String = trace.work_name(&trace.works[hint.example]).into(),
        /// The line that launches most of them.
        pub site: Option<String> = frame.map(|frame| trace.frame_site(&frame)),
        file: Option<String> = frame.and_then(|frame| frame.file).map(|file| trace.texts[file].to_string()),
        line: Option<u32> = frame.and_then(|frame| frame.line),
        source: Option<String> = frame.and_then(|frame| sources::line(trace, &frame)).map(|line| line.text),
        /// What to change.
        pub fix: String = fix(hint),
        changes_numerics: bool = hint.numerics.is_some(),
    }
}

pub fn topic(kind: HeadroomKind) -> Topic {
    let (summary, explanation) = match kind {
        HeadroomKind::NoTensorCores => (
            "products or convolutions run in plain fp32",
            &Explanation {
                rule: "Tensor cores multiply matrices several times as fast as the ordinary cores, but take no fp32. Since Ampere they take TF32, which is fp32 with its inputs rounded.",
                evidence: "The names of cuBLAS's and cuDNN's kernels, and the GPU's compute capability.",
                innocent: "A GPU without tensor cores, products of under 20 µs, on under half of the SMs or with a vector, and the few that a library leaves in fp32 when TF32 is allowed.",
                fix: "Allow TF32, or on Volta and Turing compute in fp16. Either changes the results from the fourth digit on.",
                before: "y = model(x)",
                after: "torch.set_float32_matmul_precision(\"high\")\ny = model(x)",
            },
        ),
        HeadroomKind::DoublePrecision => (
            "kernels of a PyTorch program compute in fp64",
            &Explanation {
                rule: "Doubles take twice the bytes, and from twice to 64 times the arithmetic time. An array from NumPy is fp64, and so is every result that it enters.",
                evidence: "The types in the kernels' names.",
                innocent: "Programs in C++, Fortran, CuPy, Numba or JAX, which have doubles when they mean to.",
                fix: "Convert to float32 where the data comes in, if seven digits are enough.",
                before: "x = torch.from_numpy(array).cuda()",
                after: "x = torch.from_numpy(array).float().cuda()",
            },
        ),
        HeadroomKind::Unaligned => (
            "products run on a slow kernel because a dimension is odd",
            &Explanation {
                rule: "The fast kernels load 16 bytes at a time, so each row of a matrix must begin at a multiple of that.",
                evidence: "A CUTLASS kernel on tensor cores whose name says that it loads two or four bytes at a time.",
                innocent: "Convolutions in NCHW, where the image's area is the odd dimension: that is `layout`. Attention over an odd number of tokens: that is `unfused`.",
                fix: "Pad the dimension to a multiple of 8, or better of 64.",
                before: "head = nn.Linear(768, 50257)",
                after: "head = nn.Linear(768, 50304)",
            },
        ),
        HeadroomKind::Layout => (
            "tensors are converted between NCHW and NHWC",
            &Explanation {
                rule: "Convolutions on tensor cores work in NHWC, so cuDNN converts NCHW tensors before and after each. Batch normalisation and pooling are slower in NCHW too.",
                evidence: "cuDNN's conversion kernels take 2% of the GPU's work or more.",
                innocent: "A few conversions at a model's ends.",
                fix: "Keep the model and its inputs in NHWC.",
                before: "model = model.cuda()",
                after: "model = model.cuda().to(memory_format=torch.channels_last)\nx = x.to(memory_format=torch.channels_last)",
            },
        ),
        HeadroomKind::Unfused => (
            "kernels in a row pass whole tensors through memory",
            &Explanation {
                rule: "Each operator of an eager framework reads its inputs from memory and writes its result there. A fused kernel does that once for all.",
                evidence: "In one stream: three or more elementwise or reduction kernels of PyTorch or CuPy in a row, a softmax between two products, or three or more different foreach kernels in a row. A trace does not show that they share their tensors.",
                innocent: "Kernels of under 5 µs, one kernel on many tensors, changes of type, and a classifier's or a router's softmax.",
                fix: "Use torch.compile or cupy.fuse, a fused attention, or an optimizer with fused=True.",
                before: "y = torch.softmax(q @ k.mT / 8, -1) @ v",
                after: "y = F.scaled_dot_product_attention(q, k, v)",
            },
        ),
        HeadroomKind::SmallGrid => (
            "long kernels leave most of the GPU empty",
            &Explanation {
                rule: "A block runs on one SM, and a warp has 32 lanes however few threads use them.",
                evidence: "A kernel of 50 µs or more whose blocks and threads would fit on the GPU four times over, in a program that has its kernels in one stream.",
                innocent: "Collectives, kernels whose shape a library chose, and kernels in several streams, which are meant to run side by side. A kernel that only waits or must run in order looks the same, and has nothing to gain.",
                fix: "Split the work over more blocks than the GPU has SMs.",
                before: "relax<<<1, 256>>>(grid, n);",
                after: "relax<<<(n + 255) / 256, 256>>>(grid, n);",
            },
        ),
        HeadroomKind::DeviceCopies => (
            "memsets or copies within the GPU take much of its time",
            &Explanation {
                rule: "They keep the GPU busy and compute nothing.",
                evidence: "Memsets, or device-to-device copies, take an eighth of the GPU's work or more.",
                innocent: "Those of under 5 µs, and transfers to the host or another GPU.",
                fix: "Swap pointers, and let a kernel write all of its output in place of clearing it first.",
                before: "step<<<g, b>>>(next, now);\ncudaMemcpyAsync(now, next, size, cudaMemcpyDeviceToDevice);",
                after: "step<<<g, b>>>(next, now);\nstd::swap(now, next);",
            },
        ),
    };
    Topic { name: kind.name(), summary, explanation }
}
