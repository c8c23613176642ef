# A user's project, which knows hotkeel only by its installed package.
cmake_minimum_required(VERSION 3.22)
project(outside LANGUAGES C)
find_package(hotkeel 0.1 REQUIRED)

add_executable(shared main.c)
target_link_libraries(shared PRIVATE hotkeel::hotkeel)
add_executable(static main.c)
target_link_libraries(static PRIVATE hotkeel::static)
