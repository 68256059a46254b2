//! Readers, terminals and disks that stall.
