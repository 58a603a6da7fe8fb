# Builds with this machine's compiler against the older C library in the folder $SYSROOT.
set(CMAKE_SYSROOT $ENV{SYSROOT})

# A compiler looks beside itself first, where it would find the machine's own crt1.o and libc.so.
set(old_libc "\"-B${CMAKE_SYSROOT}/usr/lib64\" \"-L${CMAKE_SYSROOT}/usr/lib64\"")
set(CMAKE_EXE_LINKER_FLAGS_INIT "${old_libc}")
# A function that the old library lacks must fail the build, not the user's import.
set(CMAKE_SHARED_LINKER_FLAGS_INIT "${old_libc} -Wl,-z,defs")
