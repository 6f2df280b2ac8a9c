//! What decides a map's output but is known only where it runs: the programs on that machine.

use std::{
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::OnceLock,
};

use mayflow_io::{blocking::Io, fs::locate_path, process::current_exe};
use mayflow_protocol::{
    Error, Result,
    file::FileStatus,
    spec::{JobSpec, ProgramRef},
};
use serde::Serialize;

use super::{MakeCode, TaskCode, cache::digest_of};

/// The files that a job's maps run or read, as they were at one moment.
#[derive(Clone, PartialEq, Serialize)]
pub(super) struct LocalCode(Vec<FileStatus>);

impl LocalCode {
    pub(super) fn look(io: &Io, code: &TaskCode, spec: &JobSpec) -> Result<Self> {
        let mut files = Vec::new();
        for path in code.0.programs(&spec.settings)? {
            files.extend(io.block_on(io.storage.head(&locate_path(&path)?))?);
        }
        Ok(Self(files))
    }

    /// A digest of the files, of the running executable if that has the job's code, and of `others`.
    pub(super) fn digest(&self, spec: &JobSpec, others: impl Serialize) -> Result<String> {
        static HOST: OnceLock<Result<String>> = OnceLock::new();
        let host = (spec.program == ProgramRef::Host).then(|| HOST.get_or_init(|| hash_file(&running()?)).clone());
        let files = self.0.iter().map(|file| hash_file(file.location.as_str().as_ref()));
        let hashes: Vec<_> = host.into_iter().chain(files).collect::<Result<_>>()?;
        Ok(digest_of(&(hashes, others)))
    }
}

/// A digest of all that decides what a job makes of its input, as far as this machine shows. It blocks.
pub fn digest_of_code(io: &Io, spec: &JobSpec, code: Option<MakeCode>) -> Result<String> {
    let stages: Vec<_> =
        spec.stages().map(|stage| (&stage.parameters, &stage.formats, stage.reduces, &stage.settings)).collect();
    let said = (spec.program.hash(), &spec.job_type, stages, spec.settings.deciding(), &spec.side_files);
    match code {
        Some(code) => LocalCode::look(io, &code(&spec.last.parameters)?, spec)?.digest(spec, said),
        None => Ok(digest_of(&said)),
    }
}

/// By its own path, the executable may have been rebuilt since this process started.
fn running() -> Result<PathBuf> {
    if cfg!(target_os = "linux") { Ok("/proc/self/exe".into()) } else { current_exe() }
}

fn hash_file(path: &Path) -> Result<String> {
    let hash =
        || -> io::Result<_> { Ok(blake3::Hasher::new().update_reader(File::open(path)?)?.finalize().to_string()) };
    hash().map_err(|error| Error::io(format_args!("read {}", path.display()), &error))
}
