// In place of rows, the second of two launches walks down the `steps` splits of the first.
for (uint each = down; each < steps; each += $DOWN)
    join_published(totals, $VALUES, $SUMS, $PARTIALS + (block * steps + each) * ($VALUES * $ACROSS) + across, $ACROSS);
