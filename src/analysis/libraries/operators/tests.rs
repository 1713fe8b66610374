use super::*;
use crate::trace::sketch::Sketch;

const OWN: &str = "main|/a/train.py|9";

/// The operator of a call with these frames, innermost first, and these ranges around it.
fn operator(frames: &[&str], ranges: &[&str], effect: Effect) -> Option<Operator> {
    let frames = Vec::from_iter(frames.iter().map(|frame| frame.replace('@', "/v/site-packages/")));
    let mut sketch = Sketch::new();
    let stack = sketch.stack(&Vec::from_iter(frames.iter().map(String::as_str)));
    let trace = sketch.finish();
    CallPath::new(&trace, Some(&trace.stacks[stack]), ranges, effect).operator()
}

fn fix(frames: &[&str], ranges: &[&str], effect: Effect) -> String {
    operator(frames, ranges, effect).unwrap().advice.unwrap().1
}

#[test]
fn an_operator_has_the_name_that_the_user_typed() {
    for (symbol, typed) in [
        ("at::_ops::linalg_inv::call(at::Tensor const&)", "linalg.inv"),
        ("at::_ops::repeat_interleave_self_Tensor::call()", "repeat_interleave"),
        ("at::_ops::to_dtype_layout::redispatch()", "to"),
        ("at::_ops::masked_fill__Tensor::call()", "masked_fill_"),
        ("at::_ops::index_put_::call()", "index_put_"),
        ("at::_ops::_local_scalar_dense::call()", "_local_scalar_dense"),
        ("aten::one_hot", "one_hot"),
    ] {
        let name = known::all().find_map(|library| (library.operator)(symbol));
        assert_eq!(name.unwrap().typed, typed);
    }
}

#[test]
fn the_outermost_operator_decides_and_not_the_item_inside_it() {
    for (ranges, effect, expected) in [
        (&["aten::linalg_inv", "aten::item"][..], Effect::Readback, "inv_ex"),
        (&["aten::one_hot", "aten::item"], Effect::Readback, "num_classes"),
        (&["aten::is_nonzero", "aten::item"], Effect::Readback, "_assert_async"),
        (&["aten::index_put_", "aten::nonzero"], Effect::Readback, "torch.where"),
        (&["aten::index", "aten::to"], Effect::SmallUpload, "indices on the GPU"),
    ] {
        let fix = fix(&[OWN], ranges, effect);
        assert!(fix.contains(expected) && !fix.contains(".item()"), "{fix}");
    }
    assert!(fix(&[OWN], &["aten::item"], Effect::Readback).contains(".item()"));
}

#[test]
fn a_librarys_line_gets_its_option_or_is_named() {
    let ranges = &["aten::is_nonzero", "aten::item"];
    let trainer = fix(&["_run_epoch|@transformers/trainer.py|7", OWN], ranges, Effect::Readback);
    assert!(trainer.starts_with("Set logging_nan_inf_filter=False"), "{trainer}");
    let other = fix(&["step|@sampler/loop.py|7", OWN], ranges, Effect::Readback);
    assert!(other.starts_with("The call is a library's, at sampler/loop.py:7"), "{other}");
}

#[test]
fn an_unknown_operator_is_named_and_gets_no_cure() {
    let found = operator(&[OWN], &["aten::linalg_eigh", "aten::item"], Effect::Readback).unwrap();
    let (problem, fix) = found.advice.unwrap();
    assert_eq!(problem, "linalg.eigh copies from the GPU, and waits for that");
    assert!(fix.starts_with("cuwhy knows no form of linalg.eigh"), "{fix}");
    assert_eq!(operator(&[OWN], &[], Effect::Readback), None);
}

#[test]
fn a_native_library_is_known_by_its_entry() {
    let own = "main|/a/main.cu|9";
    let destroy = fix(&["cublasDestroy_v2|/cuda/libcublas.so", own], &[], Effect::SetUp);
    assert!(destroy.starts_with("Call cublasCreate once"), "{destroy}");
    let sort = "void thrust::V3::sort<int*>(int*, int*)|/cuda/include/thrust/sort.h|6";
    assert!(fix(&[sort, own], &[], Effect::Wait).contains("par_nosync"));
    assert!(fix(&[sort, own], &[], Effect::SetUp).contains("caching allocator"));
    assert_eq!(operator(&["cudaFree|/cuda/libcudart.so", own], &[], Effect::SetUp), None);
}
