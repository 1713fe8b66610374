//! What a thread is doing while it is in a call of the C library or a Python built-in.

use crate::trace::ThreadState;

#[rustfmt::skip]
const SLEEPS: &[&str] = &["sleep", "usleep", "nanosleep", "clock_nanosleep", "Sleep", "SleepEx"];

#[rustfmt::skip]
const WAITS: &[&str] = &[
    "pthread_cond_wait", "pthread_cond_timedwait", "pthread_cond_clockwait", "pthread_mutex_lock",
    "pthread_mutex_timedlock", "pthread_rwlock_rdlock", "pthread_rwlock_wrlock",
    "pthread_rwlock_timedrdlock", "pthread_rwlock_timedwrlock", "pthread_barrier_wait",
    "pthread_join", "pthread_timedjoin_np", "sem_wait", "sem_timedwait", "sem_clockwait", "semop",
    "futex", "wait", "wait3", "wait4", "waitid", "waitpid", "system", "pclose", "pause", "sigwait",
    "sigwaitinfo", "sigtimedwait", "sigsuspend", "flock", "lockf", "WaitForSingleObject",
    "WaitForSingleObjectEx", "WaitForMultipleObjects", "WaitForMultipleObjectsEx",
];

#[rustfmt::skip]
const TRANSFERS: &[&str] = &[
    "read", "readv", "pread", "preadv", "fread", "fgets", "fgetc", "getc", "getline", "getdelim",
    "write", "writev", "pwrite", "pwritev", "fwrite", "fputs", "fputc", "putc", "puts", "fflush",
    "fsync", "fdatasync", "msync", "open", "openat", "fopen", "creat", "close", "fclose", "stat",
    "fstat", "lstat", "statx", "listdir", "scandir", "mkdir", "rename", "unlink", "ftruncate",
    "sendfile", "poll", "ppoll", "select", "pselect", "epoll_wait", "epoll_pwait", "accept",
    "accept4", "connect", "getaddrinfo", "recv", "recvfrom", "recvmsg", "send", "sendto", "sendmsg",
];

/// For a C function, or a function of a Python module that has its name.
pub fn in_function(name: &str) -> ThreadState {
    let name = name.trim_end_matches("_unlocked").trim_end_matches("64");
    let kinds = [
        (SLEEPS, ThreadState::Sleeping),
        (WAITS, ThreadState::Waiting),
        (TRANSFERS, ThreadState::Io),
    ];
    let kind = kinds.iter().find(|(names, _)| names.contains(&name));
    kind.map_or(ThreadState::Running, |&(_, state)| state)
}

/// For a built-in method. The class matters: `Tensor.select` and `BytesIO.read` only compute.
pub fn in_method(class: &str, name: &str) -> ThreadState {
    let is_io = ["read", "write", "recv", "send", "flush", "close", "connect", "_accept", "poll"]
        .iter()
        .any(|start| name.starts_with(start));
    match (class, name) {
        ("lock" | "RLock" | "SemLock", "acquire" | "__enter__" | "_acquire_restore")
        | ("SimpleQueue", "get")
        | ("_ThreadHandle", "join") => ThreadState::Waiting,
        (
            "FileIO" | "BufferedReader" | "BufferedWriter" | "BufferedRandom" | "TextIOWrapper"
            | "socket" | "_SSLSocket" | "poll" | "epoll",
            _,
        ) if is_io => ThreadState::Io,
        _ => ThreadState::Running,
    }
}
