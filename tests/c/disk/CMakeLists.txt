add_library(disk_twin OBJECT twin.c faults.c)
foreach(call open fcntl fallocate fstatvfs pread pwrite fdatasync)
  target_link_options(disk_twin INTERFACE -Wl,--wrap=${call})
endforeach()
muster_tests(disk disk_twin)

add_custom_target(test_disk DEPENDS test_disk_update test_disk_file)
