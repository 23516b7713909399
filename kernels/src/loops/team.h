// A loop with reductions. A team of $ACROSS by $DOWN threads walks down one tile of the columns of one segment,
// and each thread keeps its columns in registers. A long segment is cut into `splits`, one for each block.
const uint across = THREAD % $ACROSS, down = THREAD / $ACROSS % $DOWN;
const uint split = block % splits, tile = block / splits % $TILES, first_segment = block / splits / $TILES * $TEAMS;
const uint segment = first_segment + THREAD / ($ACROSS * $DOWN);
const uint segment_rows = $SEGMENT_ROWS, segments = $SEGMENTS;
const uint col = (tile * $ACROSS + across) * $LANES;
// Only a short cut, and PoCL miscompiles a return that precedes a barrier.
#ifdef __CUDACC__
if (first_segment >= segments) return;
#endif
$WORK
