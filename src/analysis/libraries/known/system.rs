//! The operating system's libraries, and the standard libraries of C, C++ and Rust.

use super::prelude::*;

pub static LIBRARY: Library = Library {
    modules: &[
        "libc.", "libc-", "libm.", "libm-", "librt.", "librt-", "libc++", "libstdc++", "libgcc_s",
        "libpthread", "libdl.", "libdl-", "ld-", "linux-vdso", "[",
        "libucs.", "libucm.", "libibverbs", "libmlx5",
        "ntdll.", "kernel32.", "KERNEL32.", "KernelBase.", "ucrtbase.",
    ],
    sources: &[
        "/usr/include/", "/include/c++/", "/lib/gcc/", "/lib/clang/", "/sysdeps/", "/rustc/",
        "/.cargo/registry/",
    ],
    symbols: &["std::", "core::", "__gnu_cxx::", "__libc_"],
    plumbing_modules: &["libc.", "libc-", "libm.", "libstdc++", "libgcc", "ld-", "libpthread", "["],
    common_types: &[
        "void", "bool", "char", "short", "int", "long", "float", "double", "signed", "unsigned",
        "const", "true", "false", "lambda", "operator", "array", "tuple",
    ],
    frames: &[
        // These keep a thread running in the kernel, on a file or a socket.
        (Sign::Files, Libc(&[
            "read", "write", "pread", "pwrite", "pread64", "pwrite64", "readv", "writev", "fread",
            "fwrite", "open", "open64", "openat", "close", "fsync", "fdatasync", "rename", "unlink",
            "send", "sendto", "sendmsg", "recv", "recvfrom", "recvmsg",
        ])),
        (Sign::Socket, Symbols(&["recv", "epoll_wait", "epoll_pwait"])),
        (Sign::EventLoop, Symbols(&["epoll_wait", "epoll_pwait"])),
        (Sign::Server, Symbols(&["accept4", "__libc_accept"])),
        (Sign::Condition, Symbols(&["pthread_cond_", "condition_variable", "sem_wait", "sem_timedwait"])),
    ],
    ..Library::EMPTY
};
