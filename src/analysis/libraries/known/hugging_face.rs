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
    cures: CURES,
    ..Library::EMPTY
};

const TRAINING_LOOP: Code = Functions("transformers/trainer.py", &["_run_epoch", "_inner_training_loop"]);

const CURES: &[Cure] = &[
    Cure {
        called_from: Some(TRAINING_LOOP),
        name: Some("logging_nan_inf_filter"),
        ..Cure::of(
            &["is_nonzero"],
            "the Trainer waits for the GPU to test each loss for NaN",
            "Set logging_nan_inf_filter=False in the TrainingArguments.",
        )
    },
    Cure {
        effects: TO_GPU,
        ..Cure::inside(
            Files(&["accelerate/data_loader.py"]),
            "send_to_device",
            "Accelerate waits for the GPU after it uploads each batch",
            "Turn on non_blocking (the Trainer's accelerator_config, or a DataLoaderConfiguration), \
             with a loader that pins its batches.",
        )
    },
    Cure::inside(
        Functions("transformers/masking_utils.py", &["find_packed_sequence_indices"]),
        "find_packed_sequence_indices",
        "the model waits for the GPU to learn whether its input packs several sequences",
        "If it does not, pass a causal attention_mask of four dimensions. One of two is tested too.",
    ),
    Cure {
        called_from: Some(Files(&["transformers/models/"])),
        ..Cure::inside(
            Functions("transformers/integrations/moe.py", &["forward"]),
            "experts_implementation",
            "the model's loop over its experts waits for the GPU to learn each one's tokens",
            "Load the model with experts_implementation=\"grouped_mm\", which has no such loop in bfloat16.",
        )
    },
    Cure {
        effects: &[Effect::SetUp, Effect::Wait],
        called_from: Some(Functions("torch/cuda/memory.py", &["empty_cache"])),
        switches: &[Switch::NoEmptyCache],
        ..Cure::inside(
            Functions("accelerate/utils/memory.py", &["clear_device_cache"]),
            "torch.cuda.empty_cache",
            "clear_device_cache frees memory that the next step must allocate again",
            "Stop calling it in the loop. Under the Trainer, leave torch_empty_cache_steps unset.",
        )
    },
];

/// Where a model's own code is kept once it has been fetched. It counts as installed.
pub const FETCHED_CODE: &str = "/huggingface/modules/";
