cmake_minimum_required(VERSION 3.13)
project(user C)

find_package(evoffload ${REQUESTED_VERSION} REQUIRED COMPONENTS http)
# A large project may call find_package() more than once.
find_package(evoffload REQUIRED)

add_executable(core core.c)
target_link_libraries(core evoffload::evoffload)
add_executable(http http.c)
target_link_libraries(http evoffload::http)
