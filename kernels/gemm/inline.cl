// Oclgrind cannot run what forced inlining leaves of these kernels in an unoptimised SPIR build.
#if defined(__SPIR__) && !defined(__OPTIMIZE__)
#define always_inline
#endif
