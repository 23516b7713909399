// Every thread takes every step, since a row's reductions need whole warps and blocks.
$UNROLL
for (uint step = 0; step < steps; step++) {
    const uint within = (split * steps + step) * $DOWN + down;
    const uint row = segment * segment_rows + within;
    const bool row_exists = segment < segments && within < segment_rows;
    $ROW
}
