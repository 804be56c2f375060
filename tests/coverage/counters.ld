/* Gives gcov's counters pages of their own, for counters.c. It needs -fdata-sections. */
SECTIONS {
    .counters (NOLOAD) : ALIGN(CONSTANT(MAXPAGESIZE)) {
        counters_start = .;
        *(.bss.__gcov0.*)
        . = ALIGN(CONSTANT(MAXPAGESIZE));
        counters_end = .;
    }
} INSERT BEFORE .bss;
