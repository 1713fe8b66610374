//! The machine code that a borrowed thread runs, and how the thread is sent there.
//!
//! The stub saves all of the thread's state, starts a new thread, restores the state and goes back.
//! It needs nothing more from cuwhy, and one write of the registers sends the thread to it. So
//! whenever cuwhy dies, the thread either has not been touched or finishes by itself.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::hold::{ERESTART_RESTARTBLOCK, Held};
use super::images::Image;
use crate::capture::supervisor::sampler::memory::RemoteMemory;

/// Their addresses follow the code, in this order.
pub const FUNCTIONS: [&str; 6] = [
    "__errno_location",
    "pthread_create",
    "pthread_detach",
    "__register_atfork",
    "dlopen",
    "dlsym",
];
/// A function may keep data in so many bytes below its stack pointer.
const RED_ZONE: u64 = 128;
/// The length of the `syscall` instruction.
const SYSCALL_BYTES: u64 = 2;
/// The tracer's start may need a lock of the forking thread's, so a fork waits no longer for it.
const MOST_GATE_MS: u32 = 3000;

std::arch::global_asm!(
    r#"
    .pushsection .rodata
    .balign 8
    .globl cuwhy_stub, cuwhy_stub_end
    .hidden cuwhy_stub, cuwhy_stub_end
cuwhy_stub:
    // The borrowed thread. The address at which it goes on is on top of its stack.
    pushfq
    .irp register, rax, rbx, rcx, rdx, rsi, rdi, r8, r9, r10, r11, rbp
    push \register
    .endr
    cld
    mov rbp, rsp
    // Below rbp: the signal mask, errno, the new thread, and an aligned area for xsave.
    sub rsp, 4096
    and rsp, -64
    lea rdi, [rsp + 512]
    mov ecx, 64
    xor eax, eax
    rep stosb
    mov eax, {state}
    xor edx, edx
    xsave64 [rsp]
    fninit

    // The new thread inherits the mask, and so takes none of the program's signals.
    lea rsi, [rip + .Lblocked]
    lea rdx, [rbp - 8]
    call .Lset_mask
    call [rip + .Lerrno_location]
    mov rbx, rax
    mov eax, [rbx]
    mov [rbp - 16], eax
    lea rdi, [rbp - 24]
    xor esi, esi
    lea rdx, [rip + .Lnew_thread]
    xor ecx, ecx
    call [rip + .Lpthread_create]
    mov eax, [rbp - 16]
    mov [rbx], eax
    lea rsi, [rbp - 8]
    xor edx, edx
    call .Lset_mask

    mov eax, {state}
    xor edx, edx
    xrstor64 [rsp]
    mov rsp, rbp
    .irp register, rbp, r11, r10, r9, r8, rdi, rsi, rdx, rcx, rbx, rax
    pop \register
    .endr
    popfq
    ret {red_zone}

.Lset_mask:
    mov eax, {sigprocmask}
    mov edi, {set_mask}
    mov r10d, 8
    syscall
    ret

.Lnew_thread:
    push rbx
    mov rdi, fs:[16]  // pthread_self()
    call [rip + .Lpthread_detach]
    // A child that is forked while a library loads or registers an exit handler inherits a lock
    // that nobody will release. So a fork first passes the gate below. A hook cannot be removed
    // safely, and the next attach writes over this code, so the gate gets a page of its own.
    mov eax, {mmap}
    xor edi, edi
    mov esi, offset .Lgate_bytes
    mov edx, {any_access}
    mov r10d, {anonymous}
    mov r8, -1
    xor r9d, r9d
    syscall
    test rax, rax
    js .Lleave
    mov rbx, rax
    mov rdi, rax
    mov ecx, esi
    lea rsi, [rip + .Lgate]
    rep movsb
    mov rdi, rbx
    xor esi, esi
    xor edx, edx
    xor ecx, ecx
    call [rip + .Lregister_atfork]

    mov rdi, [rip + .Llibrary]
    mov esi, [rip + .Lflags]
    call [rip + .Ldlopen]
    test rax, rax
    jz .Lfailed
    mov rdi, rax
    lea rsi, [rip + .Lentry_name]
    call [rip + .Ldlsym]
    test rax, rax
    jz .Lfailed
    mov rdi, [rip + .Lspool]
    mov rsi, rbx
    lea rdx, [rbx + .Lto_waits_left]
    pop rbx
    jmp rax
.Lfailed:
    mov dword ptr [rbx + .Lto_waits_left], 0
.Lleave:
    pop rbx
    ret

    // Sleeps until the tracer has opened it, by setting the count to zero, or until that runs out.
    .balign 8
.Lgate:
    cmp dword ptr [rip + .Lwaits_left], 0
    jle .Lopen
    lock dec dword ptr [rip + .Lwaits_left]
    mov eax, {nanosleep}
    lea rdi, [rip + .Lmillisecond]
    xor esi, esi
    syscall
    jmp .Lgate
.Lopen:
    ret
    .balign 8
.Lmillisecond:
    .quad 0, 1000000
.Lwaits_left:
    .long {most_gate_ms}
    .set .Lgate_bytes, . - .Lgate
    .set .Lto_waits_left, .Lwaits_left - .Lgate

.Lentry_name:
    .asciz "CuwhyAttach"
    .balign 8
.Lblocked:
    .quad {blocked}
cuwhy_stub_end:
    .irp word, errno_location, pthread_create, pthread_detach, register_atfork, dlopen, dlsym, flags, library, spool
.L\word:
    .quad 0
    .endr
    .popsection
    "#,
    // x87, SSE, AVX, AVX-512 and APX. The C library leaves AMX's tiles and the protection keys alone.
    state = const 0b1110_0111 | 1 << 19,
    // All but signal 33, which glibc's `setuid` sends to every thread and then waits for.
    blocked = const !(1_i64 << 32),
    sigprocmask = const libc::SYS_rt_sigprocmask,
    set_mask = const libc::SIG_SETMASK,
    red_zone = const RED_ZONE,
    mmap = const libc::SYS_mmap,
    any_access = const libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC,
    anonymous = const libc::MAP_PRIVATE | libc::MAP_ANONYMOUS,
    nanosleep = const libc::SYS_nanosleep,
    most_gate_ms = const MOST_GATE_MS,
);

fn code() -> &'static [u8] {
    unsafe extern "C" {
        static cuwhy_stub: u8;
        static cuwhy_stub_end: u8;
    }
    let (start, end) = (&raw const cuwhy_stub, &raw const cuwhy_stub_end);
    // SAFETY: both are labels in the constant bytes above.
    unsafe { std::slice::from_raw_parts(start, end as usize - start as usize) }
}

/// The tracer's library.
pub enum Library {
    New(PathBuf),
    /// The loader knows it by this path, at which nothing must be loaded any more.
    Loaded(PathBuf),
}

/// The code and its data, for one place in one process.
pub struct Stub<'a> {
    address: u64,
    bytes: Vec<u8>,
    /// Those that it lies in or calls.
    images: Vec<&'a Image>,
}

impl<'a> Stub<'a> {
    pub fn new(images: &'a [Image], library: &Library, spool: &Path) -> Result<Self> {
        ensure!(is_x86_feature_detected!("xsave"), "this processor lacks the instruction xsave");
        if let Some(other) =
            images.iter().find(|it| !it.is_libc() && it.symbol("pthread_create").is_some())
        {
            anyhow::bail!("{} replaces pthread_create, as a sanitizer does", other.path.display());
        }
        let libc = Vec::from_iter(images.iter().filter(|image| image.is_libc()));
        let functions =
            FUNCTIONS.iter().map(|name| libc.iter().find_map(|image| image.symbol(name)));
        let functions = functions.collect::<Option<Vec<_>>>().context(
            "it does not use glibc as a shared library, or that file has been replaced since it started",
        )?;
        // These are never unloaded. Every attach picks the same one, and writes the same code there.
        let lasts = |it: &&Image| {
            it.is_libc() || it.is_named(&["ld-", "libcuda.", "libm.", "libm-", "librt", "libgcc_s"])
        };
        let room = |image: &&Image| image.padding.end.saturating_sub(image.padding.start);
        let home = images.iter().filter(lasts).max_by_key(room).context("it has no C library")?;
        let address = home.padding.start.next_multiple_of(16);

        let (library, flags) = match library {
            Library::New(path) => (path, libc::RTLD_NOW),
            Library::Loaded(path) => (path, libc::RTLD_NOW | libc::RTLD_NOLOAD),
        };
        let [library, spool] =
            [library, spool].map(|path| [path.as_os_str().as_bytes(), b"\0"].concat());
        // The flags and the addresses of the two paths follow those of the functions.
        let paths = address + (code().len() + 8 * (FUNCTIONS.len() + 3)) as u64;
        let words =
            functions.into_iter().chain([flags as u64, paths, paths + library.len() as u64]);
        let mut bytes =
            [code(), &Vec::from_iter(words.flat_map(u64::to_ne_bytes)), &library, &spool].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        ensure!(
            address + bytes.len() as u64 <= home.padding.end,
            "its libraries have no room for {} bytes of code",
            bytes.len()
        );
        Ok(Self { address, bytes, images: [libc, vec![home]].concat() })
    }

    /// Has the thread run the stub once it is released.
    pub fn send(&self, memory: RemoteMemory, held: &Held) -> Result<()> {
        ensure!(
            self.images.iter().all(|image| image.is_loaded(memory)),
            "it has started another program"
        );
        let mut registers = held.registers;
        // The kernel would step back and repeat the call now. Instead, the stub returns to there.
        if let Some((number, result)) = held.interrupted_call() {
            let number =
                if result == ERESTART_RESTARTBLOCK { libc::SYS_restart_syscall } else { number };
            (registers.rax, registers.rip) = (number as u64, registers.rip - SYSCALL_BYTES);
        }
        let goes_on_at = registers.rip;
        (registers.rip, registers.orig_rax) = (self.address, u64::MAX);
        registers.rsp -= RED_ZONE + 8;
        held.write(self.address, self.bytes.as_chunks().0)
            .context("its code cannot be written to")?;
        held.write(registers.rsp, &[goes_on_at.to_ne_bytes()])
            .context("its stack cannot be written to")?;
        Ok(held.set_registers(registers)?)
    }
}
