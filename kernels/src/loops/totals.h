// Column totals where one block has the whole segment.
float totals[$VALUES];
reset_values(totals, $VALUES, $SUMS);
$WALK
team_join(totals, $VALUES, $SUMS, $DOWN, $ACROSS, exchange);
$STORE
