//! Works in PostgreSQL.
