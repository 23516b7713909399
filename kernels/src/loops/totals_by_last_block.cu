// Column totals over several blocks. The splits form a tree with $FAN branches to a node, and the last block to reach
// a node joins its branches in order. So which block that is does not change the result.
float totals[$VALUES];
reset_values(totals, $VALUES, $SUMS);
$WALK
float* const partials = $PARTIALS + (block - split) * ($VALUES * $ACROSS) + across;
for (uint gap = 1, level = 0;; gap *= $FAN, level++) {
    team_join(totals, $VALUES, $SUMS, $DOWN, $ACROSS, exchange);
    if (gap >= splits) break;
    if (down == 0) publish_values(totals, $VALUES, partials + split / gap * gap * ($VALUES * $ACROSS), $ACROSS);
    const uint first = split - split % (gap * $FAN), end = min(splits, first + gap * $FAN);
    if (!block_arrives_last($COUNTERS + 2 * (block - split) + first + level, (end - first + gap - 1) / gap)) return;
    reset_values(totals, $VALUES, $SUMS);
    for (uint branch = first + down * gap; branch < end; branch += $DOWN * gap)
        join_published(totals, $VALUES, $SUMS, partials + branch * ($VALUES * $ACROSS), $ACROSS);
}
$STORE
