//! The Python interpreter, its standard library, and the glue of its extensions.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    generated_files: &[Passes(has_no_file)],
    modules: &["libpython", "python2", "python3", "libffi"],
    sources: &["/include/pybind11/"],
    symbols: &["_Py", "PyEval_", "PyObject_", "pybind11::"],
    wrappers: &[
        "__call__", "__enter__", "__exit__", "__getattr__", "inner", "_inner", "fn", "_fn", "func",
        "call", "apply", "_apply", "<lambda>", "<genexpr>", "<listcomp>", "<dictcomp>",
    ],
    plumbing_modules: &["python", "libpython"],
    frames: &[
        (Sign::Import, Files(&["importlib._bootstrap", "importlib/_bootstrap"])),
        (Sign::Lock, Functions("threading.py", &["wait", "acquire", "join", "_wait_for_tstate_lock"])),
        (Sign::Condition, Functions("threading.py", &["wait"])),
        (Sign::Queue, Functions("queue.py", &["get"])),
        (Sign::Queue, Functions("multiprocessing/queues.py", &["get"])),
        (Sign::Queue, Functions("multiprocessing/pool.py", &["get", "next"])),
        (Sign::Queue, Functions("concurrent/futures/_base.py", &["result"])),
        (Sign::Files, Files(&["shutil.py", "socket.py"])),
        (Sign::Files, Functions("logging/__init__.py", &["emit", "flush"])),
        (Sign::Socket, Files(&["socket.py", "selectors.py"])),
        (Sign::Server, Files(&["socketserver.py", "http/server.py"])),
        (Sign::Server, Functions("socket.py", &["accept"])),
        (Sign::Server, Functions("asyncio/selector_events.py", &["_accept_connection", "_accept_connection2"])),
        (Sign::Client, Files(&["http/client.py", "subprocess.py"])),
        (Sign::EventLoop, Functions("asyncio/base_events.py", &["_run_once"])),
    ],
    ..Library::EMPTY
};

/// The files in which Python waits for its own threads and processes.
pub const WAITS: Names = &["threading.py", "queue.py", "queues.py", "synchronize.py", "subprocess.py"];

/// Kineto cuts the search path off file names, so the standard library is known by name there.
pub const STANDARD_MODULES: Names = &[
    "_collections_abc.py", "_weakrefset.py", "abc.py", "ast.py", "asyncio", "codecs.py",
    "collections", "concurrent", "contextlib.py", "copy.py", "copyreg.py", "csv.py", "ctypes",
    "dataclasses.py", "encodings", "enum.py", "functools.py", "genericpath.py", "glob.py",
    "gzip.py", "hmac.py", "http", "importlib", "inspect.py", "json", "linecache.py", "logging",
    "multiprocessing", "os.py", "pathlib", "pathlib.py", "pickle.py", "posixpath.py", "queue.py",
    "random.py", "re", "re.py", "runpy.py", "selectors.py", "shutil.py", "signal.py", "socket.py",
    "ssl.py", "subprocess.py", "tarfile.py", "tempfile.py", "threading.py", "traceback.py",
    "typing.py", "unittest", "urllib", "warnings.py", "weakref.py", "zipfile", "zipfile.py",
];

/// Code that was compiled from a string, such as torch.fx's `<eval_with_key>.3`, and not typed in.
fn has_no_file(file: &str) -> bool {
    file.starts_with('<') && !Starts(&["<stdin>", "<ipython", "<python-input"]).fits(file)
}
