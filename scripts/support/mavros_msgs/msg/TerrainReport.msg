std_msgs/Header header
float64 latitude
float64 longitude
uint16 spacing
float32 terrain_height
float32 current_height
uint16 pending
uint16 loaded
