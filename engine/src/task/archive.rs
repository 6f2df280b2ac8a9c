//! Unpacking an archive, inside its folder and within a size.

use std::{
    fs::{self, File, Permissions},
    io::{self, BufReader, Read},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use mayflow_protocol::{Error, Result, settings::ARCHIVE_MAX, spec::Archive};

use crate::attempt::Monitor;

/// As in Hadoop, every side file can be run.
pub(super) const EXECUTABLE: u32 = 0o755;
/// What an entry takes on disk at least. Counting it bounds the number of entries too.
const ENTRY_BYTES: u64 = 4096;

/// `name` below `folder`, unless it would lie elsewhere.
pub(super) fn inside(folder: &Path, name: &Path) -> Result<PathBuf> {
    if name.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        return Ok(folder.join(name));
    }
    Err(Error::invalid(format!("{name:?} would lie outside the task's folder. Use relative names, without `..`")))
}

pub(super) fn unpack(kind: Archive, file: File, folder: &Path, max_bytes: u64, monitor: &Monitor) -> Result<()> {
    let mut unpacker = Unpacker { folder, max_bytes, bytes: 0, monitor };
    let file = BufReader::new(file);
    let unpacked = fs::create_dir(folder).and_then(|()| match kind {
        Archive::Zip => unpacker.zip(file),
        Archive::Tar => unpacker.tar(file),
        Archive::TarGz => unpacker.tar(flate2::bufread::MultiGzDecoder::new(file)),
    });
    unpacked.map_err(|error| match error.downcast::<Error>() {
        Ok(ours) => ours,
        Err(error) if matches!(error.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded) => {
            Error::io("write its files", &error)
        }
        Err(error) => Error::invalid(format!("it is damaged, or reaches outside its folder ({error}). Pack it again")),
    })
}

struct Unpacker<'a> {
    folder: &'a Path,
    max_bytes: u64,
    bytes: u64,
    monitor: &'a Monitor,
}

impl Unpacker<'_> {
    /// The path for an entry, if there is room for it.
    fn admit(&mut self, name: &Path, bytes: u64) -> Result<PathBuf> {
        self.monitor.check()?;
        self.monitor.tick();
        self.bytes = self.bytes.saturating_add(bytes.max(ENTRY_BYTES));
        if self.bytes > self.max_bytes {
            return Err(Error::invalid(format!(
                "it holds more than {} bytes. Make it smaller, or raise {}",
                self.max_bytes, ARCHIVE_MAX.name
            )));
        }
        inside(self.folder, name)
    }

    fn tar(&mut self, file: impl Read) -> io::Result<()> {
        for entry in tar::Archive::new(file.take(self.max_bytes.saturating_mul(2))).entries()? {
            let mut entry = entry?;
            let path = self.admit(&entry.path()?, entry.size())?;
            let kind = entry.header().entry_type();
            // The library refuses to write through a link that leads out of the folder.
            if entry.unpack_in(self.folder)? && (kind.is_file() || kind.is_dir()) && !path.is_symlink() {
                fs::set_permissions(path, Permissions::from_mode(EXECUTABLE))?;
            }
        }
        Ok(())
    }

    /// A link becomes a plain file, as it does in Hadoop.
    fn zip(&mut self, file: BufReader<File>) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(file)?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let size = entry.size();
            let name = entry.name()?.replace('\\', "/");
            let path = self.admit(Path::new(&name), size)?;
            fs::create_dir_all(if entry.is_dir() { &path } else { path.parent().unwrap_or(self.folder) })?;
            if !entry.is_dir() {
                // One byte more reaches the end, where the checksum is compared, or shows that the size is false.
                if io::copy(&mut entry.take(size.saturating_add(1)), &mut File::create(&path)?)? != size {
                    return Err(io::Error::other("the size of an entry is wrong"));
                }
                fs::set_permissions(path, Permissions::from_mode(EXECUTABLE))?;
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Seek, Write};

    use super::*;

    fn unpack_bytes(kind: Archive, bytes: &[u8], root: &Path) -> Result<()> {
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(bytes).and_then(|()| file.rewind()).unwrap();
        unpack(kind, file, &root.join("inner"), 100_000, &Monitor::default())
    }

    fn zip_of(name: &str, content: &[u8]) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(io::Cursor::new(Vec::new()));
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(content).unwrap();
        zip.finish().unwrap().into_inner()
    }

    #[test]
    fn a_zip_stays_inside_its_folder_and_its_size() {
        for (name, bytes, fault) in
            [("../x", 1, "outside"), ("..\\x", 1, "outside"), ("/x", 1, "outside"), ("x", 100_001, "more than 100000")]
        {
            let root = tempfile::tempdir().unwrap();
            let error = unpack_bytes(Archive::Zip, &zip_of(name, &vec![0; bytes]), root.path()).unwrap_err();
            assert!(error.to_string().contains(fault), "{error}");
            assert!(!root.path().join("x").exists());
        }
    }

    #[test]
    fn a_tar_cannot_write_through_a_link() {
        let root = tempfile::tempdir().unwrap();
        let mut tar = tar::Builder::new(Vec::new());
        let mut header = tar::Header::new_gnu();
        header.set_size(0);
        header.set_entry_type(tar::EntryType::Symlink);
        tar.append_link(&mut header, "up", "..").unwrap();
        header.set_entry_type(tar::EntryType::Regular);
        tar.append_data(&mut header, "up/x", io::empty()).unwrap();
        assert!(unpack_bytes(Archive::Tar, &tar.into_inner().unwrap(), root.path()).is_err());
        assert!(!root.path().join("x").exists());
    }
}
