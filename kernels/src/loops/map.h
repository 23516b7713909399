// A map: each thread has one run of columns in one row.
const uint run = block * THREADS + THREAD;
const uint row = run / $RUNS_PER_ROW, col = run % $RUNS_PER_ROW * $LANES;
if (row < rows) {
    $ELEMENTS
}
