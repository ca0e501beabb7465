"""From the float graph to the IR: calibrate, choose each tensor's precision, lower, and judge the result."""
