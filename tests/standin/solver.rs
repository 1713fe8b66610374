//! Programs for the stand-in device, which find the driver as the CUDA runtime does. A line that
//! ends in a comment has the wait or the barrier of the program with that name.

use std::ffi::c_char;

unsafe extern "C" {
    fn dlopen(path: *const c_char, flags: i32) -> usize;
    fn dlsym(library: usize, name: *const c_char) -> usize;
}

type Entry = extern "C" fn(usize, usize, usize, usize, usize, usize, usize, usize, usize, usize) -> u32;

fn entry(name: &str) -> Entry {
    // A name that ends in `_v1` is asked for as CUDA 12.8 would.
    let (name, release) = name.strip_suffix("_v1").map_or((name, 13000), |name| (name, 12080));
    let (name, mut found) = (format!("{name}\0"), 0);
    // SAFETY: all are functions of at most ten words.
    unsafe {
        let lookup = dlsym(dlopen(c"libcuda.so.1".as_ptr(), 1), c"cuGetProcAddress_v2".as_ptr());
        std::mem::transmute::<usize, Entry>(lookup)(name.as_ptr() as _, &raw mut found as _, release, 0, 0, 0, 0, 0, 0, 0);
        std::mem::transmute::<usize, Entry>(found)
    }
}

/// A macro, so that the call is made at the program's own line.
#[collapse_debuginfo(yes)]
macro_rules! cu {
    ($name:ident $(, $argument:expr)*) => {{
        let mut a = Vec::<usize>::from([$($argument as usize),*]);
        a.resize(10, 0);
        assert_eq!(entry(stringify!($name))(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]), 0);
    }};
}

#[collapse_debuginfo(yes)]
macro_rules! add {
    ($to:expr, $from:expr, $stream:expr) => {
        cu!(cuLaunchKernel, 1, KERNEL_US, 1, 1, 1, 1, 1, 0, $stream, [$to, $from].as_ptr())
    };
}

#[collapse_debuginfo(yes)]
macro_rules! new {
    ($name:ident, $argument:expr) => {{
        let mut made = 0_usize;
        cu!($name, &raw mut made, $argument);
        made
    }};
}

const KERNEL_US: usize = 4000;
const ROUNDS: usize = 24;
const LARGE: usize = 4 << 20;

fn main() {
    let program = std::env::args().nth(1).unwrap();
    cu!(cuInit);
    let streams = [(); 4].map(|()| new!(cuStreamCreate, 0));
    let (device, pinned) = (new!(cuMemAlloc, LARGE), new!(cuMemHostAlloc, 4096));
    let (zero, mut pageable) = (device + 512, vec![0_u64; LARGE / 8]);
    // SAFETY: it lies in the pinned page.
    let read = |round: usize| unsafe { (pinned as *const u64).add(round).read_volatile() };
    let (start, mut total) = (std::time::Instant::now(), 0);
    for round in 0..ROUNDS {
        let (stream, word) = (streams[round % 4], device + round % 4 * 8);
        match program.as_str() {
            "collects" | "prints" | "branches" | "hangs" | "crashes" | "saves" | "random" | "moves" | "naps" => {
                add!(word, zero, stream);
                cu!(cuMemcpyDtoHAsync, pinned + 8 * round, word, 8, stream);
                cu!(cuStreamSynchronize, stream); // collects prints branches hangs crashes saves random moves naps
                let is_right = read(round) == round as u64 / 4 + 1;
                match program.as_str() {
                    "prints" => println!("round {round}: {}", read(round)),
                    "branches" if is_right => add!(word + 64, zero, stream),
                    "hangs" if !is_right => _ = std::process::Command::new("setsid").args(["sh", "-c", "echo $$ >pid; sleep 600"]).status(),
                    "crashes" if !is_right => std::process::abort(),
                    "moves" => println!("velocity {} m/s", read(round)),
                    "naps" if !is_right => {
                        std::fs::write("total", "wrong").unwrap();
                        std::fs::write("naps", "").unwrap();
                        std::thread::sleep(std::time::Duration::from_secs(600));
                    }
                    "saves" => total = read(round).wrapping_add(total),
                    _ => {}
                }
            }
            "unpinned" => {
                add!(word, zero, stream);
                cu!(cuMemcpyDtoHAsync, &raw mut pageable[round], word, 8, stream); // unpinned
            }
            "refills" => {
                // SAFETY: as above.
                unsafe { (pinned as *mut u64).write_volatile(round as u64) };
                add!(word, zero, stream);
                cu!(cuMemcpyHtoDAsync, word + 64, pinned, 8, stream);
                cu!(cuStreamSynchronize, stream); // refills
            }
            "batches" | "old_batches" | "attributes" | "gathers" => {
                // SAFETY: as above.
                unsafe { (pinned as *mut u64).write_volatile(if program == "gathers" { 0 } else { round as u64 }) };
                let (to, from, sizes) = ([pinned + 8 + 8 * round, word + 64], [word, pinned], [8_usize; 2]);
                let (in_order, first) = ([1_u32, 0, 0, 0, 0, 0], [0_usize]);
                add!(word, zero, stream);
                match program.as_str() {
                    "attributes" => cu!(cuMemcpyWithAttributesAsync, to[1], pinned, 8, in_order.as_ptr(), stream),
                    "old_batches" => cu!(cuMemcpyBatchAsync_v1, to.as_ptr(), from.as_ptr(), sizes.as_ptr(), 2, in_order.as_ptr(), first.as_ptr(), 1, 0, stream),
                    _ => cu!(cuMemcpyBatchAsync, to.as_ptr(), from.as_ptr(), sizes.as_ptr(), 2, in_order.as_ptr(), first.as_ptr(), 1, stream),
                }
                cu!(cuStreamSynchronize, stream); // batches old_batches attributes gathers
            }
            "recaptures" => {
                cu!(cuStreamBeginRecaptureToGraph, stream);
                add!(word, zero, stream);
                cu!(cuStreamEndCapture, stream);
                add!(word, zero, stream);
                cu!(cuStreamSynchronize, stream); // recaptures
            }
            "frees" | "relays" => {
                let scratch = new!(cuMemAlloc, 64); // allocates
                add!(if program == "frees" { word } else { device }, if program == "frees" { zero } else { device }, stream);
                add!(scratch, zero, stream);
                if program == "relays" {
                    cu!(cuMemcpyDtoHAsync, pinned + 8 * round, device, 8, stream);
                }
                cu!(cuMemFree, scratch); // frees relays
            }
            "legacy" | "orders" => {
                add!(word, zero, stream);
                if round % 4 == 1 {
                    add!(device + 64, if program == "orders" { word } else { zero }, 0); // legacy orders
                }
            }
            "pageable" | "overwrites" => {
                pageable[0] = if program == "overwrites" { round as u64 } else { 0 };
                cu!(cuMemcpyHtoDAsync, device + 1024, pageable.as_ptr(), LARGE - 1024, streams[0]); // pageable overwrites
                add!(word, zero, streams[0]);
            }
            _ => {
                add!(word, zero, stream);
                std::thread::sleep(std::time::Duration::from_micros(3 * KERNEL_US as u64));
            }
        }
    }
    if program == "unpinned" {
        println!("{:?}", &pageable[..ROUNDS]);
    }
    println!("{:?}", Vec::from_iter((0..ROUNDS).map(read).filter(|_| program == "collects")));
    if program == "random" {
        pageable[0] = std::process::id().into();
        cu!(cuMemcpyHtoDAsync, device + 72, pageable.as_ptr(), 8, 0);
    }
    cu!(cuMemcpyDtoHAsync, pageable.as_mut_ptr(), device, 128, 0);
    std::fs::write("total", total.to_string()).unwrap();
    println!("done in {} ms, process {}", start.elapsed().as_millis(), std::process::id());
}
