//! A running command. One thread serves its three pipes, whichever is ready, so none can block another.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
    process::ExitStatus,
    time::Duration,
};

use mayflow_protocol::{Error, Result, settings::RECORD_MAX};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

use super::{command::Command, process::Process, shell::Shell};

const BLOCK_BYTES: usize = 256 << 10;
const PIPE_BYTES: usize = 1 << 20;
/// What a command has been given cannot be handed back, so under a time limit it is given little at once.
const TIMED_BYTES: usize = 8 << 10;
/// How soon a killed attempt notices.
const POLL_TIMEOUT: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Receives a line of a command's output.
pub(super) trait OnLine: FnMut(&[u8]) -> Result<()> {}
impl<F: FnMut(&[u8]) -> Result<()>> OnLine for F {}

/// The command is killed if this is dropped unfinished.
pub(super) struct Pipe<'a> {
    shell: &'a Shell,
    command: &'a Command,
    process: Process,
    /// Standard input, output and error, while each is open.
    ends: [Option<File>; 3],
    /// Lines to send.
    pub(super) input: Vec<u8>,
    block_bytes: usize,
    output: Lines,
}

/// Output, cut by the rules for input: LF, CRLF and a lone CR each end a line.
struct Lines {
    buffer: Vec<u8>,
    filled: usize,
    after_cr: bool,
}

impl<'a> Pipe<'a> {
    pub(super) fn start(shell: &'a Shell, command: &'a Command) -> Result<Self> {
        shell.reporter.borrow_mut().tail = Default::default();
        let mut process = shell.spawn(command)?;
        let child = &mut process.child;
        let ends: [Option<OwnedFd>; 3] = [
            child.stdin.take().map(Into::into),
            child.stdout.take().map(Into::into),
            child.stderr.take().map(Into::into),
        ];
        let is_timed = shell.monitor.has_time_limit();
        let pipe = Self {
            shell,
            command,
            process,
            ends: ends.map(|end| end.map(File::from)),
            input: Vec::new(),
            block_bytes: if is_timed { TIMED_BYTES } else { BLOCK_BYTES },
            output: Lines { buffer: vec![0; BLOCK_BYTES], filled: 0, after_cr: false },
        };
        if let [Some(input), Some(output), _] = &pipe.ends {
            rustix::io::ioctl_fionbio(input, true).map_err(|error| pipe.broken(&error.into()))?;
            resize(input, if is_timed { TIMED_BYTES } else { PIPE_BYTES });
            resize(output, PIPE_BYTES);
        }
        Ok(pipe)
    }

    /// Sends the input, if there is a block of it.
    #[inline]
    pub(super) fn send(&mut self, on_line: &mut impl OnLine) -> Result<()> {
        if self.input.len() >= self.block_bytes { self.flush(on_line) } else { Ok(()) }
    }

    fn flush(&mut self, on_line: &mut impl OnLine) -> Result<()> {
        let mut sent = 0;
        while sent < self.input.len() && self.ends[0].is_some() {
            self.serve(&mut sent, on_line)?;
        }
        self.input.clear();
        Ok(())
    }

    /// Sends the rest, and waits for the command. The inner error is its own failure.
    pub(super) fn finish(mut self, on_line: &mut impl OnLine) -> Result<Result<()>> {
        self.flush(on_line)?;
        self.ends[0] = None;
        while self.ends.iter().any(Option::is_some) {
            self.serve(&mut 0, on_line)?;
        }
        let status = self.wait()?;
        // A signal fails it whatever the setting says: its output may be cut short.
        let failure = match status.code() {
            Some(code) if code == 0 || !self.shell.exit_is_failure => return Ok(Ok(())),
            Some(code) => format!("exited with status {code}"),
            None => format!("was ended by {status}"),
        };
        let failure = format!("{} {failure}{}", self.command, self.shell.input);
        Ok(Err(Error::other(self.shell.reporter.borrow().tail.explain(&failure))))
    }

    /// Waits until a pipe is ready, and serves each that is.
    fn serve(&mut self, sent: &mut usize, on_line: &mut impl OnLine) -> Result<()> {
        self.shell.monitor.check()?;
        let [can_write, has_output, has_errors] = self.poll()?;
        if can_write && let Some(input) = &mut self.ends[0] {
            match input.write(&self.input[*sent..]) {
                Ok(length) => *sent += length,
                // As `head` does. Its exit status says whether that is a failure.
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => self.ends[0] = None,
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Err(self.broken(&error)),
            }
        }
        if has_output {
            let length = read(&mut self.ends[1], self.output.space()).map_err(|error| self.broken(&error))?;
            self.output.take(length, on_line)?;
            if self.output.filled > self.shell.max_line_bytes {
                let command = self.command;
                let limit = self.shell.max_line_bytes;
                return Err(Error::invalid(format!(
                    "{command} printed a line of more than {limit} bytes. Check that it ends its lines, or raise {}",
                    RECORD_MAX.name
                )));
            }
        }
        if has_errors {
            let mut bytes = [0; 16 << 10];
            let length = read(&mut self.ends[2], &mut bytes).map_err(|error| self.broken(&error))?;
            self.shell.reporter.borrow_mut().take(&bytes[..length])?;
        }
        if can_write || has_output || has_errors {
            self.shell.monitor.tick();
        }
        Ok(())
    }

    fn poll(&self) -> Result<[bool; 3]> {
        let wanted = self.ends.iter().zip([PollFlags::OUT, PollFlags::IN, PollFlags::IN]);
        let mut polled: Vec<_> = wanted.filter_map(|(end, flags)| Some(PollFd::new(end.as_ref()?, flags))).collect();
        match poll(&mut polled, Some(&POLL_TIMEOUT)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(self.broken(&error.into())),
        }
        let mut ready = polled.iter().map(|end| !end.revents().is_empty());
        Ok(self.ends.each_ref().map(|end| end.is_some() && ready.next() == Some(true)))
    }

    /// A command can close its pipes and run on, and the attempt must still be able to be killed.
    fn wait(&mut self) -> Result<ExitStatus> {
        let mut pause = Duration::from_micros(50);
        loop {
            if let Some(status) = self.process.child.try_wait().map_err(|error| self.broken(&error))? {
                return Ok(status);
            }
            self.shell.monitor.check()?;
            std::thread::sleep(pause);
            pause = (pause * 2).min(Duration::from_millis(100));
        }
    }

    fn broken(&self, error: &io::Error) -> Error {
        Error::io(format_args!("talk to {}", self.command), error)
    }
}

/// Closes `end` when there is no more.
fn read(end: &mut Option<File>, buffer: &mut [u8]) -> io::Result<usize> {
    let length = end.as_mut().map_or(Ok(0), |end| end.read(buffer))?;
    end.take_if(|_| length == 0);
    Ok(length)
}

#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
fn resize(pipe: &File, bytes: usize) {
    #[cfg(target_os = "linux")]
    if let Err(error) = rustix::pipe::fcntl_setpipe_size(pipe, bytes) {
        tracing::debug!(%error, "a pipe keeps its usual size");
    }
}

impl Lines {
    fn space(&mut self) -> &mut [u8] {
        if self.filled == self.buffer.len() {
            self.buffer.resize(self.filled * 2, 0);
        }
        &mut self.buffer[self.filled..]
    }

    /// Passes on each line that `length` more bytes have ended; none mark the end.
    fn take(&mut self, length: usize, on_line: &mut impl OnLine) -> Result<()> {
        let scanned = self.filled;
        let mut start = 0;
        let data = &self.buffer[..scanned + length];
        for end in memchr::memchr2_iter(b'\n', b'\r', &data[scanned..]).map(|at| scanned + at) {
            if !(self.after_cr && end == start && data[end] == b'\n') {
                on_line(&data[start..end])?;
            }
            self.after_cr = data[end] == b'\r';
            start = end + 1;
        }
        if length == 0 && scanned > 0 {
            on_line(data)?;
        }
        self.filled = data.len() - start;
        if start > 0 {
            self.buffer.copy_within(start..start + self.filled, 0);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn output_has_the_same_lines_however_it_arrives() {
        let output = b"a\r\nb\rc\n\n\r\r\nlong line\rd";
        for piece_bytes in 1..output.len() {
            let mut lines = Lines { buffer: vec![0; 2], filled: 0, after_cr: false };
            let mut seen = Vec::new();
            let mut rest = &output[..];
            let mut length = 1;
            while length > 0 {
                length = (&mut rest).take(piece_bytes as u64).read(lines.space()).unwrap();
                let mut on_line = |line: &[u8]| {
                    seen.push(String::from_utf8_lossy(line).into_owned());
                    Ok(())
                };
                lines.take(length, &mut on_line).unwrap();
            }
            assert_eq!(seen, ["a", "b", "c", "", "", "", "long line", "d"]);
        }
    }
}
