//! A digest of all that can be seen to decide what a job's maps do on this machine.

use std::collections::BTreeMap;

use mayflow_io::{fs::locate_path, process::current_exe};
use mayflow_protocol::{
    ErrorKind, Result,
    plan::{Cuts, Split},
};

use super::{
    JobContext, Registry,
    cache::{definition_of, digest_of},
    local_code::LocalCode,
};
use crate::io::Io;

/// The variables that differ from one login or run to the next, and that hold no parameter of a job.
const PASSING_NAMES: &str = "_ AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY AWS_SESSION_TOKEN COLUMNS DISPLAY GPG_TTY \
    INVOCATION_ID JOURNAL_STREAM LINES OLDPWD SHLVL STY TMUX TRACEPARENT WINDOWID";
const PASSING_PREFIXES: &str = "DBUS_ ITERM_ JPY_ MAYFLOW_ SSH_ SYSTEMD_ TERM_ TMUX_ VSCODE_ XDG_SESSION_";

impl JobContext {
    /// None if a command names something whose changes cannot be seen. It blocks, within a runtime's context.
    pub fn fingerprint(&self, registry: &Registry) -> Result<Option<String>> {
        let Self { id, spec, store, .. } = self;
        let io = Io::new(store.fs.clone());
        let code = registry.find(&spec.job_type).ok().map(|code| code(&spec.parameters)).transpose()?;
        let local = match code.map(|code| LocalCode::look(&io, &code, spec)).transpose() {
            Err(error) if error.kind() == ErrorKind::Invalid => return Ok(None),
            local => local?,
        };
        let host = io.block_on(store.fs.head(&locate_path(&current_exe()?)?))?;

        let plan = io.block_on(store.plan(*id, spec))?;
        let mut pages = Vec::new();
        for page in 0..plan.pages.len() {
            pages.push(digest_of(&io.block_on(store.read::<Vec<Split>>(&store.layout.splits(*id, &plan, page)))?));
        }
        let cuts: Option<Cuts> = io.block_on(store.read_if_sound(&store.layout.cuts(*id, &plan)))?;
        // An intermediate output has a new name in each run.
        let output = (!spec.is_intermediate()).then_some(&spec.output);
        let job = (definition_of(spec), &spec.side_inputs, output, spec.is_in_place(), plan.reduces);
        Ok(Some(digest_of(&(job, pages, cuts, host, local, lasting_variables()))))
    }
}

fn lasting_variables() -> BTreeMap<String, String> {
    let is_passing = |name: &str| {
        PASSING_NAMES.split(' ').any(|known| known == name)
            || PASSING_PREFIXES.split(' ').any(|start| name.starts_with(start))
    };
    let text = |bytes: std::ffi::OsString| bytes.to_string_lossy().into_owned();
    std::env::vars_os().map(|(name, value)| (text(name), text(value))).filter(|(name, _)| !is_passing(name)).collect()
}
