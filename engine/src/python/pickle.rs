//! Writing a pickle, which is the fastest way to have Python build its objects.

use foldhash::HashMap;

/// Names are kept in the pickle's memo, so that a thousand rows share one string for each.
const MAX_REMEMBERED: usize = 256;

/// Python's own names for its opcodes.
mod op {
    pub(super) const PROTO: u8 = 0x80;
    pub(super) const STOP: u8 = b'.';
    pub(super) const MARK: u8 = b'(';
    pub(super) const NONE: u8 = b'N';
    pub(super) const NEWTRUE: u8 = 0x88;
    pub(super) const NEWFALSE: u8 = 0x89;
    pub(super) const BININT: u8 = b'J';
    pub(super) const LONG: u8 = b'L';
    pub(super) const LONG1: u8 = 0x8A;
    pub(super) const BINFLOAT: u8 = b'G';
    pub(super) const BINUNICODE: u8 = b'X';
    pub(super) const BINBYTES: u8 = b'B';
    pub(super) const LIST: u8 = b'l';
    pub(super) const TUPLE: u8 = b't';
    pub(super) const DICT: u8 = b'd';
    pub(super) const GLOBAL: u8 = b'c';
    pub(super) const REDUCE: u8 = b'R';
    pub(super) const BINPUT: u8 = b'q';
    pub(super) const BINGET: u8 = b'h';
}

/// A list, a dict or a tuple is [`begin`](Self::begin), its items, and then its kind of end.
pub(super) struct Pickle {
    bytes: Vec<u8>,
    /// The number in the memo of each name and each global, and where it was written.
    memo: HashMap<Box<[u8]>, (u8, usize)>,
}

impl Pickle {
    pub(super) fn new() -> Self {
        Self { bytes: vec![op::PROTO, 4], memo: HashMap::default() }
    }

    pub(super) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// Forgets what was written since it had this length.
    pub(super) fn truncate(&mut self, length: usize) {
        self.bytes.truncate(length);
        self.memo.retain(|_, (_, at)| *at < length);
    }

    pub(super) fn finish(mut self) -> Vec<u8> {
        self.bytes.push(op::STOP);
        self.bytes
    }

    pub(super) fn none(&mut self) {
        self.bytes.push(op::NONE);
    }

    pub(super) fn bool(&mut self, flag: bool) {
        self.bytes.push(if flag { op::NEWTRUE } else { op::NEWFALSE });
    }

    pub(super) fn int(&mut self, number: i128) {
        match i32::try_from(number) {
            Ok(small) => self.write(op::BININT, &small.to_le_bytes()),
            Err(_) => {
                self.write(op::LONG1, &[size_of::<i128>() as u8]);
                self.bytes.extend_from_slice(&number.to_le_bytes());
            }
        }
    }

    /// An integer of any size, from its decimal digits.
    pub(super) fn digits(&mut self, digits: &str) {
        self.write(op::LONG, digits.as_bytes());
        self.bytes.push(b'\n');
    }

    pub(super) fn float(&mut self, number: f64) {
        self.write(op::BINFLOAT, &number.to_be_bytes());
    }

    /// `text` must be UTF-8, but for lone surrogates.
    #[inline]
    pub(super) fn text(&mut self, text: &[u8]) {
        self.write(op::BINUNICODE, &(text.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(text);
    }

    pub(super) fn bytes(&mut self, bytes: &[u8]) {
        self.write(op::BINBYTES, &(bytes.len() as u32).to_le_bytes());
        self.bytes.extend_from_slice(bytes);
    }

    /// Text that is likely to come again.
    pub(super) fn name(&mut self, name: &[u8]) {
        self.remember(name, |pickle| pickle.text(name));
    }

    /// A class or a constant, given as the byte 0xFF, which no name has, and then its module and itself on a line each.
    pub(super) fn global(&mut self, path: &[u8]) {
        self.remember(path, |pickle| pickle.write(op::GLOBAL, &path[1..]));
    }

    /// Calls the global before the last [`begin`](Self::begin) with the items since.
    pub(super) fn end_call(&mut self) {
        self.write(op::TUPLE, &[op::REDUCE]);
    }

    pub(super) fn begin(&mut self) {
        self.bytes.push(op::MARK);
    }

    pub(super) fn end_list(&mut self) {
        self.bytes.push(op::LIST);
    }

    pub(super) fn end_tuple(&mut self) {
        self.bytes.push(op::TUPLE);
    }

    pub(super) fn end_dict(&mut self) {
        self.bytes.push(op::DICT);
    }

    fn remember(&mut self, key: &[u8], write: impl FnOnce(&mut Self)) {
        if let Some(&(number, _)) = self.memo.get(key) {
            return self.write(op::BINGET, &[number]);
        }
        let at = self.bytes.len();
        write(self);
        if self.memo.len() < MAX_REMEMBERED {
            let number = self.memo.len() as u8;
            self.memo.insert(key.into(), (number, at));
            self.write(op::BINPUT, &[number]);
        }
    }

    #[inline]
    fn write(&mut self, opcode: u8, argument: &[u8]) {
        self.bytes.push(opcode);
        self.bytes.extend_from_slice(argument);
    }
}
