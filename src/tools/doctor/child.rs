//! Runs a command that may never end.

use std::io::{BufRead, BufReader};
use std::process::{Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread;
use std::time::{Duration, Instant};

/// The lines that a command printed, and its status unless it had to be killed.
pub fn output_within(
    mut command: Command,
    limit: Duration,
) -> std::io::Result<(Vec<String>, Option<ExitStatus>)> {
    let deadline = Instant::now() + limit;
    let mut child =
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
    let (sender, receiver) = mpsc::channel();
    if let Some(output) = child.stdout.take() {
        let mut lines = BufReader::new(output).lines().map_while(Result::ok);
        thread::spawn(move || lines.try_for_each(|line| sender.send(line)));
    }
    let mut lines = Vec::new();
    while Instant::now() < deadline {
        match receiver.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(line) => lines.push(line),
            Err(RecvTimeoutError::Timeout) => break,
            Err(RecvTimeoutError::Disconnected) => match child.try_wait()? {
                Some(status) => return Ok((lines, Some(status))),
                None => thread::sleep(Duration::from_millis(5)),
            },
        }
    }
    // A process stuck inside the driver may not die, so it is not waited for.
    let _ = child.kill();
    Ok((lines, None))
}
