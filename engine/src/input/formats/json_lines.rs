//! JSON Lines.

use std::rc::Rc;

use mayflow_protocol::{Error, settings::Settings};

use super::{
    Declaration,
    encoding::{Encoding, Lines, check_first_line},
    line_reader::BYTE_ORDER_MARK,
};
use crate::{
    Result,
    input::{InputFile, InputFormat, RawRecord, RecordReader, format::Form},
};

pub(super) const FORMAT: Declaration =
    Declaration { gives_rows: true, ..Declaration::new("jsonl", |settings| Ok(Rc::new(JsonLines::new(settings)?))) };

struct JsonLines(Encoding);

impl JsonLines {
    fn new(settings: &Settings) -> mayflow_protocol::Result<Self> {
        Encoding::new(settings).map(Self)
    }
}

impl InputFormat for JsonLines {
    fn is_splittable(&self, _: &str) -> bool {
        self.0.is_utf8()
    }

    fn open(&self, file: InputFile) -> Result<Box<dyn RecordReader>> {
        let at_start = file.range().start == 0;
        Ok(Box::new(Reader { lines: self.0.lines(file)?, line: Vec::new(), at_start }))
    }
}

struct Reader {
    lines: Lines,
    line: Vec<u8>,
    at_start: bool,
}

impl RecordReader for Reader {
    fn next_record(&mut self) -> Result<Option<RawRecord<'_>>> {
        while let Some((offset, line)) = self.lines.next_line()? {
            // Files that were joined end to end have a byte order mark where each began.
            let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
            if line.is_empty() {
                continue;
            }
            if std::mem::take(&mut self.at_start) {
                check_first_line(line)?;
                if line == b"{" || (line.starts_with(b"[") && !line.ends_with(b"]")) {
                    let advice = "Convert it with `jq -c`, or set mayflow.input.format to wholefile";
                    return Err(Error::invalid(format!(
                        "it seems to be one JSON document, not one for each line. {advice}"
                    ))
                    .into());
                }
            }
            self.line.clear();
            self.line.extend_from_slice(line);
            return Ok(Some(RawRecord::new(offset, &self.line).of_form(Form::Json)));
        }
        Ok(None)
    }
}
