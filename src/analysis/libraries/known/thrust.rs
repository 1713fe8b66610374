//! Thrust, CUB and libcu++.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    sources: &[
        "/thrust/thrust/", "/include/thrust/", "/cub/cub/", "/include/cub/", "/libcudacxx/",
        "/include/cuda/", "/include/cccl/",
    ],
    symbols: &["thrust::", "cub::", "cuda::"],
    kernels: &[(KernelName::OfLibrary, Has(&["cub::", "thrust::"]))],
    cures: CURES,
    ..Library::EMPTY
};

const CONTAINERS: Names = &[
    "thrust::device_vector", "thrust::~device_vector", "thrust::vector_base", "thrust::~vector_base",
    "thrust::resize",
];

const CURES: &[Cure] = &[
    Cure {
        effects: &[Effect::SetUp, Effect::Wait],
        name: Some("thrust::device_vector"),
        ..Cure::of(
            CONTAINERS,
            "a device_vector is allocated and freed in the loop",
            "Make the vector once, before the loop, with the largest size that it needs.",
        )
    },
    Cure {
        effects: &[Effect::SetUp],
        operator: Some(Starts(&["thrust::"])),
        problem: "{operator} allocates and frees temporary storage at each call",
        fix: "Give its policy a caching allocator, as in thrust::cuda::par(allocator), or call the \
            CUB algorithm with storage that you keep.",
        ..Cure::ANY
    },
    Cure {
        // They wait before their copy, whatever the policy.
        effects: &[Effect::Readback, Effect::Download, Effect::Wait],
        operator: Some(Starts(&[
            "thrust::reduce", "thrust::transform_reduce", "thrust::inner_product", "thrust::count",
            "thrust::min_element", "thrust::max_element", "thrust::minmax_element", "thrust::copy_if",
            "thrust::remove", "thrust::unique", "thrust::partition", "thrust::find",
        ])),
        problem: "{operator} waits for the GPU to return its result to the host",
        fix: "Call the CUB algorithm (cub::DeviceReduce, cub::DeviceSelect), which leaves the result \
            on the GPU.",
        ..Cure::ANY
    },
    Cure {
        effects: &[Effect::Wait],
        operator: Some(Starts(&["thrust::"])),
        problem: "{operator} waits for the GPU before it returns",
        fix: "Pass thrust::cuda::par_nosync.on(stream) as its policy, or call the CUB algorithm, and \
            wait once before the host needs the result.",
        ..Cure::ANY
    },
    Cure {
        operator: Some(Starts(&["thrust::"])),
        is_plain_copy: true,
        problem: "{operator} copies between the host and the GPU, and waits for that",
        fix: "Keep the data on the GPU. Each element that the host reads or writes is a copy, so copy \
            whole vectors, once.",
        ..Cure::ANY
    },
];
