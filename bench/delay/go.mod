module weir.bench/delay

go 1.26.0
