//! A command's standard error: `reporter:` lines set counters and the status, and the rest is its log.

use std::sync::Arc;

use mayflow_protocol::{
    Result, abridge,
    counters::{self, Count, Counters, MAX_NAME_BYTES, MAX_USER_COUNTERS},
    settings::REPORTER_PREFIX,
};

use crate::attempt::{Context, Monitor, ProcessLog};

pub(super) struct Reporter {
    monitor: Arc<Monitor>,
    prefix: Vec<u8>,
    pub(super) log: ProcessLog,
    pub(super) counters: Counters,
}

impl Reporter {
    pub(super) fn new(context: &Context) -> Self {
        Self {
            monitor: context.monitor.clone(),
            prefix: context.settings.bytes(&REPORTER_PREFIX),
            log: ProcessLog::new(context),
            counters: Default::default(),
        }
    }

    /// Takes the next bytes; none mark the end.
    pub(super) fn take(&mut self, bytes: &[u8]) -> Result<()> {
        let mut log = Vec::new();
        for line in self.log.whole_lines(bytes).split_inclusive(|byte| *byte == b'\n') {
            match line.strip_prefix(&self.prefix[..]).map(|report| self.report(&String::from_utf8_lossy(report))) {
                Some(Ok(())) => {}
                Some(Err(fault)) => {
                    log.extend([b"mayflow ignored this line, because ", fault.as_bytes(), b": ", line].concat())
                }
                None => log.extend_from_slice(line),
            }
        }
        self.log.write(&log)
    }

    fn report(&mut self, report: &str) -> Result<(), &'static str> {
        if let Some(status) = report.strip_prefix("status:") {
            self.monitor.set_status(status.trim());
            return Ok(());
        }
        let fields: Vec<_> =
            report.strip_prefix("counter:").ok_or("it is no counter or status")?.trim().split(',').collect();
        let [group, name, amount] = fields[..] else { return Err("a counter is group,name,amount") };
        let amount = amount.parse().map_err(|_| "its amount is no whole number")?;
        let tidy = |text: &str| abridge(&text.replace(char::is_control, " "), MAX_NAME_BYTES - 8);
        let group = if counters::is_standard(group) { format!("{group} (user)") } else { tidy(group) };
        let name = tidy(name);
        let is_known = self.counters.get(&group, &name) != 0;
        if !is_known
            && self.counters.iter().filter(|(of, called, _)| (*of, *called) != (&group, &name)).count()
                >= MAX_USER_COUNTERS
        {
            return Err("the task has too many counters");
        }
        self.counters.add(&group, &name, amount);
        Ok(())
    }
}
