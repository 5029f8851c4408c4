// Embeds the compiled kernels.

asm(".pushsection .rodata\n"
    ".balign 16\n"
    ".global tensorholdFatbin\n"
    ".hidden tensorholdFatbin\n"
    "tensorholdFatbin: .incbin \"" TENSORHOLD_FATBIN "\"\n"
    ".popsection\n");
