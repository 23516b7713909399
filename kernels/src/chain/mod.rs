//! The parts of the kernel that takes a tile of rows through a whole small network.

/// The kernel itself.
pub const KERNEL: &str = include_str!("kernel.h");

/// Copies a weight into shared memory.
pub const WEIGHT: &str = include_str!("weight.h");

/// Zeroes the parts of a tile that no step writes.
pub const CLEAR: &str = include_str!("clear.h");

/// A step that is a loop.
pub const ROWS: &str = include_str!("rows.h");

/// A step that multiplies by a weight.
pub const LAYER: &str = include_str!("layer.h");

/// A step that adds to the gradient of a weight.
pub const GRADIENT: &str = include_str!("gradient.h");

/// Stores and loads the sums of such a step.
pub const MOVE: &str = include_str!("move.h");

/// A step that adds to column sums.
pub const COLUMNS: &str = include_str!("columns.h");

/// Stores the sums of such a step.
pub const COLUMNS_TOTAL: &str = include_str!("columns_total.h");

/// Adds up the blocks' totals.
pub const JOIN: &str = include_str!("join.h");

/// Does so in a second launch.
pub const JOIN_KERNEL: &str = include_str!("join_kernel.h");

/// Does so at the end of the same launch.
pub const JOIN_IN_LAUNCH: &str = include_str!("join_in_launch.cu");

/// The functions with which blocks share that work.
pub const MEETING: &str = include_str!("meeting.cu");
