//! The spoke's side: its objects, the records that own them, and who may write them.

pub(crate) mod executor;
pub(crate) mod finalizers;
pub(crate) mod originals;
pub(crate) mod owners;
pub(crate) mod records;
pub(crate) mod succession;
