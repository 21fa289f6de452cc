mod causes;
mod views;
