//! A library through which `check_frames.py` calls the tracer's reader of Python frames.

#[path = "../../src/capture/tracer/python.rs"]
#[expect(dead_code)]
mod python;

/// Writes one line per frame into `out`, and returns their length.
#[unsafe(no_mangle)]
pub extern "C" fn frames(limit: usize, out: &mut [u8; 1 << 16]) -> usize {
    let mut text = String::new();
    python::frames(limit, &mut |frame| {
        let columns = frame.columns().map_or(String::new(), |columns| format!("{columns:?}"));
        text += &format!("{}|{}|{}|{columns}\n", frame.file, frame.function, frame.line);
    });
    out[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

/// Zero for none.
#[unsafe(no_mangle)]
pub extern "C" fn position() -> u64 {
    python::position(python::MOST_FRAMES).unwrap_or(0)
}

/// Walks the frames for ever, as a daemon thread might while the interpreter shuts down.
#[unsafe(no_mangle)]
pub extern "C" fn walk_for_ever() {
    loop {
        python::frames(32, &mut |frame| {
            std::hint::black_box(frame.line);
        });
        std::hint::black_box(python::position(32));
    }
}
