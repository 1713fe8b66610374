//! NumPy, and the packages that load, decode or log a program's data on the host.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    packages: &["numpy"],
    installed_packages: &["PIL", "cv2", "pandas", "scipy", "sklearn", "tqdm", "wandb"],
    plumbing_files: &["numpy/"],
    frames: &[
        (Sign::Files, Files(&["numpy/lib/_npyio_impl.py", "numpy/lib/npyio.py", "pandas/io/", "h5py/"])),
        (Sign::Loader, Files(&["webdataset/", "nvidia/dali/", "ray/data/", "ffcv/"])),
        (Sign::Decoder, Files(&["albumentations/", "decord/"])),
        (Sign::Decoder, Functions("PIL/", &["open", "load", "convert", "resize"])),
        (Sign::Decoder, Functions("imageio/", &["imread"])),
        (Sign::Decoder, Functions("soundfile.py", &["read"])),
        (Sign::Decoder, Functions("librosa/", &["load"])),
        (Sign::Decoder, Modules(&[
            "libjpeg", "libturbojpeg", "libpng", "libwebp", "libavcodec", "libopencv_imgcodecs", "cv2.",
        ])),
        (Sign::Decoder, Symbols(&["cv::imread", "cv::imdecode"])),
    ],
    ..Library::EMPTY
};
