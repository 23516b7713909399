// In place of storing the totals of a split, the first of two launches leaves them to the second.
if (down == 0) publish_values(totals, $VALUES, $PARTIALS + block * ($VALUES * $ACROSS) + across, $ACROSS);
