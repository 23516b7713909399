#if $BLOCKS == 1
block_barrier();
for (uint slice = 0; slice < $SLICES; slice++) {
#else
const bool all_arrived = block_meets_others($COUNTERS, blocks, $MOST_POLLS);
for (uint slice; (slice = block_claims_slice($COUNTERS, blocks, $SLICES, all_arrived)) < $SLICES;) {
#endif
    $JOIN
}
