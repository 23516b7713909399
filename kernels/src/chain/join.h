// Adds up one slice of the totals over all the blocks, and runs the epilogues. Each of $DOWN teams takes a fixed run
// of the blocks, and the first team adds the teams' sums, so the order is the same whichever block does this.
const uint team = THREAD / $ACROSS, at = (slice * $ACROSS + THREAD % $ACROSS) * 4;
const uint first_block = min(blocks, team * $TEAM_BLOCKS);
float total[4] = {0.0f};
if (at < $LENGTH) {
    add_published(4, total, $PARTIALS + (first_block * $LENGTH + at), min($TEAM_BLOCKS, blocks - first_block), $LENGTH);
}
#if $DOWN > 1
block_barrier();
WRITE_RUN(4, memory + THREAD * 4, total);
block_barrier();
#endif
if (team == 0) {
    UNROLL for (uint other = 1; other < $DOWN; other++) {
        float part[4];
        READ_RUN(4, part, memory + (other * $ACROSS + THREAD) * 4);
        UNROLL for (uint lane = 0; lane < 4; lane++) total[lane] += part[lane];
    }
    $EPILOGUES
}
