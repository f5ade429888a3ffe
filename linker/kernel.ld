/* Added to the linker's own script for a shared object. */

EXTERN(LaunchAicpuKernel)

/*
 * Nothing unwinds, so nothing needs the tables. The one constructor is the compiler's, which asks
 * libc about newer atomic instructions; without it the older ones are used.
 */
SECTIONS
{
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table* .init_array*) }
}
INSERT BEFORE .text;
getauxval = 0;

/* The log's strings. Each is the name of a symbol, in a section that is never loaded. */
PROVIDE(_defmt_timestamp = __defmt_default_timestamp);
SECTIONS
{
    .defmt 0 (INFO) :
    {
        /* Index 0 is not a string. */
        . = 1;
        *(.defmt.prim.* .defmt.error.* .defmt.*)
        KEEP(*(.defmt.end .defmt.end.*))
    }
}
INSERT AFTER .comment;
