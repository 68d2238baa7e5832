"""Online learning by RTRL and the extended Kalman filter, on signals in the network's own units."""
