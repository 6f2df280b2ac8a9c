//! The three pipes to a process. One thread serves whichever is ready, so none can block another.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::fd::OwnedFd,
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    io::Errno,
};

/// How soon a killed attempt notices.
const PATIENCE: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000_000 };

/// Each is there while it is open.
pub(crate) struct Pipes {
    input: Option<File>,
    output: Option<File>,
    log: Option<File>,
}

/// How many bytes went through each pipe. A read of none is the pipe's end.
#[derive(Default, PartialEq)]
pub(crate) struct Served {
    pub(crate) sent: usize,
    pub(crate) output: Option<usize>,
    pub(crate) logged: Option<usize>,
}

impl Served {
    pub(crate) fn is_idle(&self) -> bool {
        *self == Self::default()
    }
}

impl Pipes {
    pub(crate) fn new(input: OwnedFd, output: OwnedFd, log: OwnedFd) -> io::Result<Self> {
        rustix::io::ioctl_fionbio(&input, true)?;
        Ok(Self { input: Some(input.into()), output: Some(output.into()), log: Some(log.into()) })
    }

    /// Asks for room for this many bytes on their way in, and on their way out.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    pub(crate) fn resize(&self, input_bytes: usize, output_bytes: usize) {
        #[cfg(target_os = "linux")]
        for (pipe, bytes) in self.input.iter().zip([input_bytes]).chain(self.output.iter().zip([output_bytes])) {
            if let Err(error) = rustix::pipe::fcntl_setpipe_size(pipe, bytes) {
                tracing::debug!(%error, "a pipe keeps its usual size");
            }
        }
    }

    pub(crate) fn takes_input(&self) -> bool {
        self.input.is_some()
    }

    pub(crate) fn close_input(&mut self) {
        self.input = None;
    }

    pub(crate) fn has_more(&self) -> bool {
        self.output.is_some() || self.log.is_some()
    }

    /// Waits a moment for a pipe to be ready, and serves each that is.
    pub(crate) fn serve(&mut self, input: &[u8], output: &mut [u8], log: &mut [u8]) -> io::Result<Served> {
        let wanted = [
            (self.input.as_ref().filter(|_| !input.is_empty()), PollFlags::OUT),
            (self.output.as_ref(), PollFlags::IN),
            (self.log.as_ref(), PollFlags::IN),
        ];
        let [can_write, has_output, has_log] = ready(wanted, PATIENCE)?;
        Ok(Served {
            sent: if can_write { self.write(input)? } else { 0 },
            output: has_output.then(|| read(&mut self.output, output)).transpose()?,
            logged: has_log.then(|| read(&mut self.log, log)).transpose()?,
        })
    }

    /// Reads what is in the log's pipe now, without waiting for more.
    pub(crate) fn read_log(&mut self, log: &mut [u8]) -> io::Result<usize> {
        let [has_log] = ready([(self.log.as_ref(), PollFlags::IN)], Timespec::default())?;
        if has_log { read(&mut self.log, log) } else { Ok(0) }
    }

    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self.input.as_mut().map_or(Ok(0), |input| input.write(bytes)) {
            // As `head` does. Its exit status says whether that is a failure.
            Err(error) if is_closed(&error) => {
                self.input = None;
                Ok(0)
            }
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => Ok(0),
            written => written,
        }
    }
}

fn ready<const N: usize>(wanted: [(Option<&File>, PollFlags); N], patience: Timespec) -> io::Result<[bool; N]> {
    let mut polled: Vec<_> = wanted.iter().filter_map(|(end, flags)| Some(PollFd::new((*end)?, *flags))).collect();
    match poll(&mut polled, Some(&patience)) {
        Ok(_) | Err(Errno::INTR) => {}
        Err(error) => return Err(error.into()),
    }
    let mut is_ready = polled.iter().map(|end| !end.revents().is_empty());
    Ok(wanted.map(|(end, _)| end.is_some() && is_ready.next() == Some(true)))
}

/// Closes `end` when there is no more.
fn read(end: &mut Option<File>, buffer: &mut [u8]) -> io::Result<usize> {
    let length = match end.as_mut().map_or(Ok(0), |end| end.read(buffer)) {
        Err(error) if is_closed(&error) => 0,
        result => result?,
    };
    end.take_if(|_| length == 0);
    Ok(length)
}

/// A socket that is closed with bytes unread is reset.
fn is_closed(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset)
}
