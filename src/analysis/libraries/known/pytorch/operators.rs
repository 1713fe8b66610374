//! PyTorch's operators that wait for the GPU. They read a value back, need the size of their result,
//! check for an error, or copy an argument from the host.

use crate::analysis::libraries::known::prelude::*;

/// The lower-case words with which ATen tells an operator's overloads apart.
const OVERLOADS: Names = &[
    "self", "other", "dtype", "layout", "device", "dim", "int", "out", "input", "tensor", "scalar",
    "float", "symint",
];
const NAMESPACES: Names = &["linalg", "fft", "special"];

/// Of `at::_ops::linalg_inv::call(…)` in a stack, or `aten::linalg_inv` in a profile.
pub fn name(symbol: &str) -> Option<OperatorName> {
    let in_stack = symbol.strip_prefix("at::_ops::").and_then(|rest| rest.split("::").next());
    let exact = in_stack.or(symbol.strip_prefix("aten::"))?;
    let is_overload = |word: &str| OVERLOADS.contains(&word) || word.starts_with(char::is_uppercase);
    let mut plain = exact;
    while let Some((rest, _)) = plain.rsplit_once('_').filter(|(_, word)| in_stack.is_some() && is_overload(word)) {
        plain = rest;
    }
    let typed = match plain.split_once('_') {
        Some((space, rest)) if NAMESPACES.contains(&space) => format!("{space}.{rest}"),
        _ => plain.into(),
    };
    Some(OperatorName { typed, exact: exact.into() })
}

const INDEXING: Names = &["index", "index_put", "index_put_", "_index_put_impl_"];
const COPYING: Names = &["to", "_to_copy", "copy_"];
const COUNTS: &str = "{operator} waits for the GPU to learn the size of its result";
const CHECKS: &str = "{operator} waits for the GPU to check for an error";

pub const CURES: &[Cure] = &[
    // PyTorch's own Python.
    Cure {
        effects: TO_HOST,
        called_from: Some(Files(&["torch/distributions/distribution.py"])),
        name: Some("torch.distributions"),
        problem: "a distribution checks its arguments on the host, and waits for the GPU to do so",
        fix: "Make it with validate_args=False, or call \
            torch.distributions.Distribution.set_default_validate_args(False) once.",
        switches: &[Switch::NoValidateArgs],
        ..Cure::ANY
    },
    Cure {
        called_from: Some(Files(&["torch/amp/grad_scaler.py"])),
        switches: &[Switch::Fused],
        ..Cure::inside(
            Functions("torch/amp/grad_scaler.py", &["_maybe_opt_step"]),
            "GradScaler.step",
            "{operator} waits for the GPU to learn whether a gradient overflowed",
            "Make the optimizer with fused=True, which skips such a step on the GPU. With bfloat16 no scaler is needed.",
        )
    },
    Cure::inside(
        Functions("torch/amp/grad_scaler.py", &["get_scale"]),
        "GradScaler.get_scale",
        "{operator} waits for the GPU to read the scale",
        "Ask for the scale only when it is logged.",
    ),
    Cure {
        effects: TO_HOST,
        ..Cure::inside(
            Files(&["torch/nn/utils/clip_grad.py"]),
            "clip_grad_norm_",
            "{operator} waits for the GPU to check that the norm is finite",
            "Leave error_if_nonfinite off, and test the norm that it returns every so many steps.",
        )
    },
    Cure {
        effects: TO_HOST,
        called_from: Some(Files(&["torch/nn/modules/batchnorm.py"])),
        operator: Some(Is(&["item"])),
        name: Some("BatchNorm"),
        problem: "{operator} with momentum=None reads its count of batches from the GPU",
        fix: "Give it a momentum. That changes how its running statistics are averaged.",
        ..Cure::ANY
    },
    Cure {
        effects: TO_HOST,
        called_from: Some(Functions("torch/optim/optimizer.py", &["_get_value"])),
        name: Some("Optimizer.step"),
        problem: "the optimizer reads a step count or a rate from the GPU for each parameter",
        fix: "Make it with fused=True or capturable=True, which use them on the GPU.",
        switches: &[Switch::Fused],
        ..Cure::ANY
    },
    Cure::inside(
        Files(&["torch/_tensor_str.py"]),
        "print",
        "printing a tensor waits for the GPU several times",
        "Keep the tensor (.detach()), and print it every so many steps.",
    ),
    Cure {
        effects: &[Effect::SetUp, Effect::Wait],
        switches: &[Switch::NoEmptyCache],
        ..Cure::inside(
            Functions("torch/cuda/memory.py", &["empty_cache"]),
            "torch.cuda.empty_cache",
            "{operator} waits for the GPU and frees memory that the next step must allocate again",
            "Remove torch.cuda.empty_cache() from the loop. PyTorch reuses cached memory by itself.",
        )
    },

    // A value is read.
    Cure {
        name: Some("bool(tensor)"),
        ..Cure::of(
            &["is_nonzero"],
            "an `if`, `while` or `assert` on a tensor waits for the GPU to get its value",
            "For an assert, use torch._assert_async(condition). To choose between values, use \
             torch.where. To end a loop, test only every so many rounds.",
        )
    },
    Cure::of(
        &["item", "_local_scalar_dense"],
        "the host waits for the GPU to turn a tensor into a Python number",
        "Drop the .item(), float() or int(): accumulate on the GPU (total += loss.detach()), and \
         read it every so many steps. Read many elements with one .tolist(). A tensor used as a size \
         or a slice's bound is read too, so keep those as Python numbers.",
    ),
    Cure::of(
        &["equal", "allclose"],
        "{operator} waits for the GPU to return a Python bool",
        "Keep the answer on the GPU, as (a == b).all() or torch.isclose(a, b).all(), and check it \
         with torch._assert_async.",
    ),
    Cure::of(
        &["linspace", "narrow"],
        "{operator} is given a tensor where it needs a number, and waits for the GPU to read it",
        "Pass a Python number. For a value that only the GPU knows, use a fixed bound and a mask.",
    ),
    Cure {
        effects: TO_HOST,
        ..Cure::of(
            &["masked_fill", "masked_fill_", "index_fill", "index_fill_"],
            "{operator} waits for the GPU to read its value, which is a tensor",
            "Pass a Python number, or use torch.where(mask, value, x).",
        )
    },

    // The size of the result is read.
    Cure {
        operator: None,
        through: Some(Is(&["coalesce", "_coalesce"])),
        ..Cure::of(
            &[],
            "{operator} sorts and merges the entries of a sparse tensor, and waits for their number",
            "If the tensor does not change, call .coalesce() or .to_sparse_csr() on it once, where it \
             is made.",
        )
    },
    Cure {
        through: Some(Is(&["nonzero"])),
        name: Some("tensor[mask]"),
        ..Cure::of(
            INDEXING,
            "indexing with a boolean mask calls nonzero, which waits for the GPU to count",
            "Keep the shape: write x = torch.where(mask, new, x) or x.masked_fill_(mask, number), \
             and sum x * mask in place of x[mask].",
        )
    },
    Cure::of(
        &["masked_select"],
        COUNTS,
        "Keep the shape: use torch.where(mask, x, 0), and divide by mask.sum() for a mean.",
    ),
    Cure::of(
        &["nonzero", "nonzero_numpy", "argwhere", "where"],
        COUNTS,
        "Work with the mask itself (torch.where(mask, a, b)), or use torch.nonzero_static with a \
         size that is large enough.",
    ),
    Cure::of(
        &["repeat_interleave"],
        COUNTS,
        "Pass output_size=, or give repeats as a Python number.",
    ),
    Cure::of(
        &["one_hot"],
        "{operator} waits for the GPU to find the largest label",
        "Pass num_classes=.",
    ),
    Cure::of(
        &["bincount"],
        "{operator} waits for the GPU to find the largest value, even with minlength",
        "Count into a tensor of known size: torch.zeros(n, …).scatter_add_(0, values, ones).",
    ),
    Cure::of(
        &["histc"],
        "{operator} waits for the GPU to find the range of its input",
        "Pass min= and max=.",
    ),
    Cure::of(
        &["_unique", "_unique2", "unique", "unique_consecutive", "unique_dim", "unique_dim_consecutive"],
        "unique waits for the GPU to learn the size of its result",
        "No form of unique avoids that. If the values are integers below n, mark them in a tensor \
         of that size with scatter_, and work with the mask.",
    ),

    // An error is checked.
    Cure::of(&["linalg.inv", "inverse"], CHECKS, "Use torch.linalg.inv_ex, and look at its `info` later."),
    Cure::of(&["linalg.cholesky", "cholesky"], CHECKS, "Use torch.linalg.cholesky_ex, and look at its `info` later."),
    Cure::of(&["linalg.solve"], CHECKS, "Use torch.linalg.solve_ex, and look at its `info` later."),
    Cure::of(&["linalg.lu_factor"], CHECKS, "Use torch.linalg.lu_factor_ex, and look at its `info` later."),
    Cure::of(
        &["normal"],
        "{operator} waits for the GPU to check that std is not negative",
        "Write mean + std * torch.randn_like(std).",
    ),

    // An argument is on the host.
    Cure {
        effects: TO_GPU,
        name: Some("tensor[indices]"),
        ..Cure::of(
            INDEXING,
            "indexing uploads its indices or its value from the host, which waits for the GPU",
            "Make the indices on the GPU (torch.arange(…, device=x.device)), or move them there \
             once, before the loop. The same goes for a value that is assigned.",
        )
    },
    // torch.tensor() uses this overload, and .cuda() and .to(device) do not.
    Cure {
        effects: &[Effect::SmallUpload],
        through: Some(Is(&["to_device"])),
        name: Some("torch.tensor"),
        ..Cure::of(
            &["to"],
            "a small tensor, or a list of indices, is made on the host, and its upload waits for the GPU",
            "If it is constant, make it once, before the loop, on the GPU. Otherwise make it there \
             (torch.full, torch.arange), or pass the Python number itself.",
        )
    },
    Cure {
        effects: TO_GPU,
        name: Some("Tensor.to"),
        is_plain_copy: true,
        ..Cure::of(
            COPYING,
            "PyTorch waits for the GPU after each upload",
            "Pass non_blocking=True to .to(), .cuda() or .copy_(), from pinned memory. Move what \
             never changes once, before the loop.",
        )
    },
    Cure {
        effects: TO_HOST,
        name: Some("Tensor.cpu"),
        is_plain_copy: true,
        ..Cure::of(
            COPYING,
            "the host waits for the GPU to fetch a tensor, as .cpu() and .tolist() do",
            "Collect the tensors on the GPU (.detach()), and fetch them together later. Or copy \
             into pinned memory with non_blocking=True, and wait just before they are read.",
        )
    },
];
