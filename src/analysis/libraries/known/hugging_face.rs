//! Hugging Face's Transformers and the packages around it.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    installed_packages: &["accelerate", "diffusers", "peft", "tokenizers", "transformers", "trl"],
    frames: &[
        (Sign::Evaluation, Functions("transformers/trainer.py", &["evaluation_loop"])),
        (Sign::Checkpoint, Functions("safetensors/", &["save_file", "save_model"])),
        (Sign::Loader, Files(&["accelerate/data_loader.py", "datasets/iterable_dataset.py"])),
        (Sign::Loader, Functions("datasets/arrow_dataset.py", &["__getitem__", "__getitems__", "__iter__", "iter"])),
    ],
    tips: &[Tip::new(LargeDownload, "the Trainer's preprocess_logits_for_metrics").inside(Sign::Evaluation)],
    ..Library::EMPTY
};

/// Where a model's own code is kept once it has been fetched. It counts as installed.
pub const FETCHED_CODE: &str = "/huggingface/modules/";
