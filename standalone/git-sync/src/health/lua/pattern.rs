//! Lua's patterns, from section 5.4.1 of its 5.1 manual.
//!
//! Lua's own matcher cannot be interrupted, and a short pattern can keep it backtracking for years.
//! This one pays for every step.

use std::ops::Range;

use mlua::{Error, Result};

/// Matching recurses once for each item that repeats, so this bounds the stack.
const MAX_REPEATS: usize = 200;
const MAX_CAPTURES: usize = 32;
const MAX_BYTES: usize = 1 << 16;

pub(super) struct Pattern<'p> {
    items: Vec<Item<'p>>,
    is_anchored: bool,
    captures: Vec<Capture>,
}

#[derive(Clone, Copy)]
enum Item<'p> {
    One(Class<'p>),
    /// At most this many, and as many as can be.
    Greedy(Class<'p>, usize),
    Lazy(Class<'p>),
    Open(usize),
    Close(usize),
    /// The text of an earlier capture.
    Again(usize),
    Balanced(u8, u8),
    End,
}

#[derive(Clone, Copy)]
enum Class<'p> {
    Any,
    Byte(u8),
    /// What follows a `%`.
    Escaped(u8),
    /// What stands between brackets.
    Set(&'p [u8]),
}

#[derive(Clone)]
pub(super) enum Capture {
    Text(Range<usize>),
    Position(usize),
}

pub(super) struct Found {
    pub(super) range: Range<usize>,
    pub(super) captures: Vec<Capture>,
}

impl<'p> Pattern<'p> {
    pub(super) fn new(written: &'p [u8], is_plain: bool) -> Result<Self> {
        let mut pattern = Self { items: Vec::new(), is_anchored: false, captures: Vec::new() };
        if written.len() > MAX_BYTES {
            return Err(Error::runtime("a pattern is too long"));
        } else if is_plain {
            pattern.items.extend(written.iter().map(|&byte| Item::One(Class::Byte(byte))));
            return Ok(pattern);
        }
        pattern.is_anchored = written.starts_with(b"^");
        pattern.parse(&written[pattern.is_anchored.into()..]).ok_or_else(|| {
            let written = String::from_utf8_lossy(written);
            Error::runtime(format!("the pattern {written:?} is malformed or too complex"))
        })?;
        Ok(pattern)
    }

    fn parse(&mut self, mut rest: &'p [u8]) -> Option<()> {
        let (mut open, mut repeats) = (Vec::new(), 0);
        while !rest.is_empty() {
            let (item, next) = (rest, self.captures.len());
            let (item, after) = match item {
                [b'(', b')', after @ ..] => {
                    self.captures.push(Capture::Position(0));
                    (Item::Open(next), after)
                }
                [b'(', after @ ..] => {
                    self.captures.push(Capture::Text(0..0));
                    open.push(next);
                    (Item::Open(next), after)
                }
                [b')', after @ ..] => (Item::Close(open.pop()?), after),
                [b'$'] => (Item::End, &[][..]),
                [b'%', b'b', from, to, after @ ..] => (Item::Balanced(*from, *to), after),
                [b'%', b'b' | b'f' | b'0', ..] => return None,
                [b'%', digit @ b'1'..=b'9', after @ ..] => {
                    let index = usize::from(digit - b'1');
                    (index < next && !open.contains(&index))
                        .then_some((Item::Again(index), after))?
                }
                _ => match Class::parse(rest)? {
                    (class, [b'?', after @ ..]) => (Item::Greedy(class, 1), after),
                    (class, [b'*', after @ ..]) => (Item::Greedy(class, usize::MAX), after),
                    (class, [b'+', after @ ..]) => {
                        self.items.push(Item::One(class));
                        (Item::Greedy(class, usize::MAX), after)
                    }
                    (class, [b'-', after @ ..]) => (Item::Lazy(class), after),
                    (class, after) => (Item::One(class), after),
                },
            };
            repeats += usize::from(matches!(item, Item::Greedy(..) | Item::Lazy(_)));
            self.items.push(item);
            rest = after;
        }
        (open.is_empty() && repeats <= MAX_REPEATS && self.captures.len() <= MAX_CAPTURES)
            .then_some(())
    }

    /// The first match at or after `from`. The search ends as soon as `charge` fails.
    pub(super) fn find(
        self,
        text: &[u8],
        from: usize,
        charge: &dyn Fn(usize) -> Result<()>,
    ) -> Result<Option<Found>> {
        let mut search = Search { text, captures: self.captures, charge, unpaid: 0 };
        let last = if self.is_anchored { from.min(text.len()) } else { text.len() };
        for start in from..=last {
            if let Some(end) = search.end_of(&self.items, start)? {
                charge(search.unpaid)?;
                return Ok(Some(Found { range: start..end, captures: search.captures }));
            }
        }
        charge(search.unpaid).map(|()| None)
    }
}

struct Search<'s> {
    text: &'s [u8],
    captures: Vec<Capture>,
    charge: &'s dyn Fn(usize) -> Result<()>,
    /// Steps are paid for in batches, since paying reads the clock.
    unpaid: usize,
}

impl Search<'_> {
    /// Where a match of `items` that starts at `at` ends.
    fn end_of(&mut self, mut items: &[Item], mut at: usize) -> Result<Option<usize>> {
        while let [item, rest @ ..] = items {
            self.spend(1)?;
            match *item {
                Item::One(class) if self.has(class, at)? => at += 1,
                Item::End if at == self.text.len() => {}
                Item::One(_) | Item::End => return Ok(None),
                Item::Greedy(class, most) => {
                    let mut count = 0;
                    while count < most && self.has(class, at + count)? {
                        count += 1;
                    }
                    let mut ends = (at..=at + count).rev().map(|at| self.end_of(rest, at));
                    return ends.find_map(Result::transpose).transpose();
                }
                Item::Lazy(class) => loop {
                    let end = self.end_of(rest, at)?;
                    if end.is_some() || !self.has(class, at)? {
                        return Ok(end);
                    }
                    at += 1;
                },
                Item::Open(index) => match &mut self.captures[index] {
                    Capture::Text(range) => range.start = at,
                    Capture::Position(position) => *position = at,
                },
                Item::Close(index) => {
                    if let Capture::Text(range) = &mut self.captures[index] {
                        range.end = at;
                    }
                }
                Item::Again(index) => {
                    let Capture::Text(range) = self.captures[index].clone() else {
                        return Ok(None);
                    };
                    self.spend(range.len())?;
                    if !self.text[at..].starts_with(&self.text[range.clone()]) {
                        return Ok(None);
                    }
                    at += range.len();
                }
                Item::Balanced(from, to) => match self.end_of_pair(from, to, at)? {
                    Some(end) => at = end,
                    None => return Ok(None),
                },
            }
            items = rest;
        }
        Ok(Some(at))
    }

    fn end_of_pair(&mut self, from: u8, to: u8, start: usize) -> Result<Option<usize>> {
        if self.text.get(start) != Some(&from) {
            return Ok(None);
        }
        let mut depth = 1_usize;
        for at in start + 1..self.text.len() {
            self.spend(1)?;
            match self.text[at] {
                byte if byte == to && depth == 1 => return Ok(Some(at + 1)),
                byte if byte == to => depth -= 1,
                byte if byte == from => depth += 1,
                _ => {}
            }
        }
        Ok(None)
    }

    fn has(&mut self, class: Class, at: usize) -> Result<bool> {
        if let Class::Set(members) = class {
            self.spend(members.len())?;
        }
        self.spend(1)?;
        Ok(self.text.get(at).is_some_and(|&byte| class.contains(byte)))
    }

    fn spend(&mut self, steps: usize) -> Result<()> {
        self.unpaid += steps;
        if self.unpaid < 1024 { Ok(()) } else { (self.charge)(std::mem::take(&mut self.unpaid)) }
    }
}

impl<'p> Class<'p> {
    /// The class at the start of `written`, and what follows it.
    fn parse(written: &'p [u8]) -> Option<(Self, &'p [u8])> {
        match written {
            [] | [b'%'] => None,
            [b'.', after @ ..] => Some((Self::Any, after)),
            [b'%', sign, after @ ..] => Some((Self::Escaped(*sign), after)),
            [b'[', inner @ ..] => {
                // The first member may be a closing bracket.
                let mut end = usize::from(inner.starts_with(b"^"));
                loop {
                    end += if *inner.get(end)? == b'%' { 2 } else { 1 };
                    if *inner.get(end)? == b']' {
                        return Some((Self::Set(&inner[..end]), &inner[end + 1..]));
                    }
                }
            }
            [byte, after @ ..] => Some((Self::Byte(*byte), after)),
        }
    }

    fn contains(self, byte: u8) -> bool {
        match self {
            Self::Any => true,
            Self::Byte(own) => own == byte,
            Self::Set([b'^', members @ ..]) => !is_among(members, byte),
            Self::Set(members) => is_among(members, byte),
            Self::Escaped(sign) => {
                let is_named = match sign.to_ascii_lowercase() {
                    b'a' => byte.is_ascii_alphabetic(),
                    b'c' => byte.is_ascii_control(),
                    b'd' => byte.is_ascii_digit(),
                    b'l' => byte.is_ascii_lowercase(),
                    b'p' => byte.is_ascii_punctuation(),
                    b's' => matches!(byte, b' ' | b'\t'..=b'\r'),
                    b'u' => byte.is_ascii_uppercase(),
                    b'w' => byte.is_ascii_alphanumeric(),
                    b'x' => byte.is_ascii_hexdigit(),
                    b'z' => byte == 0,
                    _ => return sign == byte,
                };
                is_named != sign.is_ascii_uppercase()
            }
        }
    }
}

fn is_among(mut members: &[u8], byte: u8) -> bool {
    loop {
        let is_member;
        (is_member, members) = match members {
            [] => return false,
            [b'%', sign, rest @ ..] => (Class::Escaped(*sign).contains(byte), rest),
            [low, b'-', high, rest @ ..] => ((*low..=*high).contains(&byte), rest),
            [member, rest @ ..] => (*member == byte, rest),
        };
        if is_member {
            return true;
        }
    }
}
